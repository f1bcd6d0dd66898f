"""What a stand-in head says: the fields of Ray's replies, for a cluster with one node and small apps."""

import time

from rayledger_proto.base import Json

ID = "0123456789abcdef" * 3
BROKEN = "broken:app"
"""The import path of an app that cannot start."""
START_ERROR = "Traceback (most recent call last):\nRuntimeError: the model is missing"


def serve_details(address: str, config: Json, deployed_at: float) -> Json:
    """As with Ray, no two replies are the same, since the controller's metrics move."""
    apps = {each["name"]: _app(address, each, deployed_at) for each in config.get("applications", ())}
    return {
        "controller_info": _actor(address, "SERVE_CONTROLLER_ACTOR"),
        "controller_health_metrics": {"timestamp": time.time(), "uptime_s": time.monotonic()},
        "proxy_location": "EveryNode",
        "http_options": {"host": "0.0.0.0", "port": 8000, "root_path": "", "keep_alive_timeout_s": 5},
        "grpc_options": {"port": 9000, "grpc_servicer_functions": []},
        "proxies": {ID: _actor(address, "SERVE_PROXY_ACTOR") | {"status": "HEALTHY"}},
        "applications": apps,
        "applied_config_id": config.get("config_id"),
        "target_capacity": config.get("target_capacity"),
    }


def _actor(address: str, name: str) -> Json:
    ids = dict.fromkeys(("node_id", "actor_id", "worker_id"), ID)
    return ids | {"node_ip": address, "actor_name": name, "log_file_path": f"/serve/{name}.log"}


def _app(address: str, config: Json, deployed_at: float) -> Json:
    replica = _actor(address, "SERVE_REPLICA") | {"replica_id": ID[:8], "state": "RUNNING", "pid": 400}
    options = {"name": "reply", "num_replicas": 1, "ray_actor_options": {"num_cpus": 0.1}, "max_ongoing_requests": 5}
    deployment = {"name": "reply", "status": "HEALTHY", "message": "", "deployment_config": options}
    app = {
        "name": config["name"],
        "route_prefix": config.get("route_prefix"),
        "status": "RUNNING",
        "message": "",
        "last_deployed_time_s": deployed_at,
        "source": "declarative",
        "deployed_app_config": config,
        "deployments": {"reply": deployment | {"target_num_replicas": 1, "replicas": [replica]}},
    }
    if config.get("import_path") != BROKEN:
        return app
    failed = {"status": "DEPLOY_FAILED", "message": START_ERROR}
    return app | failed | {"deployments": {"reply": deployment | failed | {"target_num_replicas": 1, "replicas": []}}}


def finished_job(submission: Json) -> Json:
    now = int(time.time() * 1000)
    ending = {"status": "SUCCEEDED", "message": "Job finished successfully.", "driver_exit_code": 0}
    return submission | ending | {"type": "SUBMISSION", "start_time": now, "end_time": now}


def other(address: str, path: str) -> Json | None:
    match path:
        case "/api/version":
            return {"version": "4", "ray_version": "2.61.0", "session_name": f"session_{address}"}
        case "/api/v0/nodes":
            return _table({"node_id": ID, "node_ip": address, "is_head_node": True, "state": "ALIVE"})
        case "/api/v0/workers":
            return _table()
        case "/api/cluster_status":
            return {"result": True, "data": {"clusterStatus": "Pending Demands:\n (no resource demands)"}}
    return None


def _table(*rows: Json) -> Json:
    return {"result": True, "data": {"result": {"total": len(rows), "result": rows}}}
