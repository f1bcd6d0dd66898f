"""Ray answers a submission with an error. The dashboard is a stand-in."""

import json

import pytest

from rayledger_proto.incidents import IncidentChanged
from tests.simulation.manifests import ray_job, ray_service, serve_config
from tests.simulation.model.ray import Ray
from tests.simulation.observing import recorded
from tests.support.kube import condition
from tests.support.simulated import annotation, begin, head, only, stop

CONTROLLER_ERROR = 400, "ray::ServeController.apply_config() (pid=1)\nRuntimeError: failed to write to the GCS"
INVALID = 400, "1 validation error for ServeDeploySchema\napplications.0.name\n  is not allowed"


@pytest.fixture
def errors(monkeypatch):
    """Replies to the next submissions, in place of Ray's own."""
    waiting = []
    for method in ("deploy", "submit"):
        real = getattr(Ray, method)
        monkeypatch.setattr(Ray, method, lambda ray, body, real=real: waiting.pop() if waiting else real(ray, body))
    return waiting


def running(world):
    ray = world.kubelet.ray_in(head(world))
    return {name for name, app in ray.apps.items() if app.status() == "RUNNING"}


def stalled(world):
    return (condition(only(world, "RayService"), "Stalled") or {}).get("reason")


def configure(world, *apps):
    world.api.patch("RayService", "ray", {"spec": {"serveConfigV2": serve_config(*apps)}})


@pytest.mark.parametrize("error", [CONTROLLER_ERROR, INVALID, (400, ""), (413, "too large"), (422, "a proxy")])
def test_a_config_that_ran_before_is_sent_again_whatever_ray_answered(world, errors, error):
    begin(world, ray_service())
    errors.append(error)
    world.kubelet.crash(head(world))
    assert running(world.run(40)) == {"a"}
    assert (errors, stalled(world)) == ([], None)


def test_an_error_that_lasts_is_retried_with_backoff_and_blames_no_field(world, errors):
    errors += [CONTROLLER_ERROR] * 8
    begin(world, ray_service(), seconds=100)
    assert 4 <= world.invariants.writes["PUT Ray"] <= 7
    assert stalled(world) is None
    assert condition(only(world, "RayService"), "Reconciling")["reason"] == "ServeConfigRetried"
    assert not any("Correct the field" in stored.event.data.model_dump_json() for stored in world.nats.ledger)
    assert running(world.run(400)) == {"a"}


def test_a_new_head_gets_the_config_that_ran_while_the_edit_keeps_failing(world, monkeypatch):
    begin(world, ray_service())
    real = Ray.deploy
    monkeypatch.setattr(Ray, "deploy", lambda ray, body: CONTROLLER_ERROR if "app_b" in str(body) else real(ray, body))
    configure(world, "b")
    world.run(20).kubelet.crash(head(world))
    assert running(world.run(40)) == {"a"}
    monkeypatch.setattr(Ray, "deploy", real)
    assert running(world.run(150)) == {"b"}


@pytest.mark.parametrize("ran_before", [False, True])
def test_a_refused_config_is_tried_once_more_on_each_new_head(world, errors, ran_before):
    errors += [] if ran_before else [INVALID]
    begin(world, ray_service(apps=["a" if ran_before else "b"]))
    if ran_before:
        errors.append(INVALID)
        configure(world, "b")
    sent = world.run(20).invariants.writes["PUT Ray"]
    assert (world.run(200).invariants.writes["PUT Ray"], stalled(world)) == (sent, "ServeConfigRejected")
    world.kubelet.crash(head(world))
    assert (running(world.run(50)), stalled(world)) == ({"b"}, None)
    assert "rejected" not in json.loads(annotation(only(world, "RayCluster"), "serve"))


def test_a_config_that_is_refused_again_leaves_the_earlier_one_running(world):
    configure(begin(world, ray_service()), "refused")
    world.run(10).kubelet.crash(head(world))
    assert (running(world.run(200)), stalled(world)) == ({"a"}, "ServeConfigRejected")
    assert world.invariants.writes["PUT Ray"] == 4


@pytest.mark.parametrize("wipe", [False, True])
def test_a_service_that_a_refusal_left_with_nothing_is_tried_again_after_a_restart(world, errors, wipe):
    errors.append(INVALID)
    assert stalled(begin(world, ray_service())) == "ServeConfigRejected"
    assert running(stop(world, wipe=wipe).run(40)) == {"a"}


@pytest.mark.parametrize(
    ("text", "state"),
    [
        ("in submit_job_internal\nValueError: the agent's reply was cut short", "Complete"),
        ("Bad Request", "Complete"),
        ("in parse_and_validate_request\nTypeError: entrypoint must be a string", "Failed"),
    ],
)
def test_a_job_fails_on_a_400_only_if_ray_found_it_invalid(world, errors, text, state):
    errors.append((400, text))
    begin(world, ray_job(submissionMode="HTTPMode"), seconds=45)
    assert only(world, "RayJob")["status"]["jobDeploymentStatus"] == state


def incident(world, kind):
    *_, last = (each.incident for each in recorded(world, IncidentChanged) if each.incident.kind == kind)
    return last.model_dump_json()


def test_an_outage_that_rays_errors_prolong_says_so_and_does_not_ask_only_to_wait(world, errors):
    begin(world, ray_service())
    errors += [CONTROLLER_ERROR] * 8
    world.kubelet.crash(head(world))
    assert "Ray has not taken the Serve config" in incident(world.run(25), "HeadStateLost")


@pytest.mark.parametrize("ran_before", [False, True])
def test_a_refusal_says_that_earlier_apps_run_on_only_if_some_do(world, ran_before):
    configure(begin(world, ray_service(apps=["a" if ran_before else "refused"])), "refused")
    assert "Correct the field" in incident(world.run(30), "ServeAppFailed")
    assert ("runs on" in incident(world, "ServeAppFailed")) == ran_before


@pytest.mark.parametrize("then", [[], [(500, "the controller did not answer")]])
def test_an_edit_whose_id_ray_reports_though_it_failed_to_apply_it_is_sent_again(world, monkeypatch, then):
    """Serve's controller takes the id before it writes the config to the GCS."""
    ray, real, replies = begin(world, ray_service()).kubelet.ray_in(head(world)), Ray.deploy, [*then, CONTROLLER_ERROR]

    def deploy(ray, config):
        ray.config = ray.config | {"config_id": config["config_id"]}
        return replies.pop() if replies else real(ray, config)

    monkeypatch.setattr(Ray, "deploy", deploy)
    world.api.patch("RayService", "ray", {"spec": {"serveConfigV2": serve_config("a").replace('"/a"', '"/new"')}})
    world.run(60)
    assert (ray.apps["a"].config["route_prefix"], running(world), replies) == ("/new", {"a"}, [])
