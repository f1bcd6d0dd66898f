from tests.support.waiting import eventually


def test_the_node_runs_a_pod_that_is_reached_by_its_service_name(kube):
    server = {
        "name": "web",
        "image": "busybox:1.36",
        "command": ["sh", "-c", "echo hello > /tmp/index.html && echo serving && exec httpd -f -p 8080 -h /tmp"],
    }
    kube.apply(
        {
            "apiVersion": "v1",
            "kind": "Pod",
            "metadata": {"name": "web", "labels": {"app": "web"}},
            "spec": {"containers": [server]},
        },
        {
            "apiVersion": "v1",
            "kind": "Service",
            "metadata": {"name": "web"},
            "spec": {"selector": {"app": "web"}, "ports": [{"port": 80, "targetPort": 8080}]},
        },
    )

    eventually(lambda: kube.http("service/web", 80, timeout=1).text == "hello\n")

    assert kube.exec("web", "wget", "-qO-", f"http://web.{kube.namespace}.svc.cluster.local") == "hello\n"
    assert kube.logs("web") == "serving\n"
