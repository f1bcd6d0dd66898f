"""`rayledger rollout` against the real API server and operator. The node and Ray's heads are stand-ins."""

import json
import os
import signal
import subprocess
from typing import NamedTuple

import pytest
import yaml

from bench.stand_ins import StandIns, replies
from bench.stand_ins.node import NAME as NODE
from rayledger_core.ray import labels
from tests.support import accounts
from tests.support.kuberay import KubeRay
from tests.support.manifests import ray_service
from tests.support.programs import RAYLEDGER
from tests.support.tcp_proxy import proxied_api
from tests.support.waiting import eventually

# The stand-ins add a Node, and take ports of the real one.
pytestmark = [pytest.mark.full, pytest.mark.exclusive]

CHAT = "rayservice/chat"
PASSWORD = "hunter2-in-an-env-var"
ROLLED_OUT = f"{CHAT} successfully rolled out"


class Done(NamedTuple):
    code: int
    out: str
    err: str


@pytest.fixture(autouse=True)
def stand_ins(kube, tmp_path):
    started = StandIns(tmp_path).start()
    yield
    started.kill()
    kube.delete("node", NODE)


@pytest.fixture
def start(kube):
    started = []

    def run(*arguments, env=None):
        command = [RAYLEDGER, "rollout", *map(str, arguments), "-n", kube.namespace]
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        started.append(subprocess.Popen(command, env=os.environ | (env or {}), **pipes))
        return started[-1]

    yield run
    for process in started:
        process.kill()
        process.communicate()


@pytest.fixture
def rollout(start):
    def run(*arguments, code=0, env=None):
        done = finished(start(*arguments, env=env))
        assert done.code == code, done
        assert PASSWORD not in done.out + done.err
        return done

    return run


def finished(process):
    out, err = process.communicate(timeout=180)
    return Done(process.returncode, out, err)


def chat(import_path="one:app", *, password=PASSWORD, **head):
    manifest = ray_service("chat", quick_probes=False)
    app = {"name": "chat", "import_path": import_path, "runtime_env": {"env_vars": {"DB": password}}}
    manifest["spec"] |= {"serveConfigV2": yaml.safe_dump({"applications": [app]}), "rayClusterDeletionDelaySeconds": 5}
    # A stand-in has no metrics, so it is never seen to be drained.
    manifest["metadata"]["annotations"] = {labels.DRAIN_DEADLINE: "1s"}
    cluster = manifest["spec"]["rayClusterConfig"]
    del cluster["workerGroupSpecs"]
    cluster["headGroupSpec"]["template"]["spec"] |= {"nodeName": NODE, **head}
    return manifest


@pytest.fixture
def apply(kube, tmp_path):
    def run(manifest, *flags):
        (file := tmp_path / "manifest.json").write_text(json.dumps(manifest))
        kube.kubectl("apply", "-f", file, *flags)

    return run


def head_of(service):
    return service["spec"]["rayClusterConfig"]["headGroupSpec"]["template"]["spec"]


def test_a_pipeline_learns_of_a_bad_release_and_a_person_takes_it_from_there(kube, rayledger, apply, rollout, tmp_path):
    operator = rayledger()
    apply(chat())
    assert ROLLED_OUT in rollout("status", CHAT).out
    assert "nothing to retry" in rollout("retry", CHAT, code=1).err
    assert "nothing to go back to" in rollout("undo", CHAT, code=1).err

    # With the operator frozen, the status still tells of the revision before.
    operator.send_signal(signal.SIGSTOP)
    apply(chat(replies.BROKEN, password=f"{PASSWORD}-2"))
    stale = rollout("status", CHAT, "--timeout=2s", code=1)
    assert "generation 2" in stale.err
    assert "Complete" not in stale.out
    unheard = rollout("pause", CHAT, "--timeout=1s", code=1)
    assert not unheard.out
    assert "has not acknowledged" in unheard.err
    operator.send_signal(signal.SIGCONT)
    kube.patch("rayservice", "chat", {"metadata": {"annotations": {labels.ROLLOUT_PAUSED: None}}})

    failed = rollout("status", "rayservice", "chat", code=1)
    assert "revision 1 serves again" in failed.err
    assert "RuntimeError: the model is missing" in failed.err
    assert "released again, as revision 3" in rollout("retry", CHAT).out
    assert "revision 3 of" in rollout("status", CHAT, code=1).err

    assert "import_path broken:app -> one:app" in rollout("undo", CHAT).out
    lines = [json.loads(line) for line in rollout("status", CHAT, "-o", "json").out.splitlines()]
    assert (lines[-1]["revision"], lines[-1]["outcome"]) == (4, "succeeded")

    # No store is at the default address, so the first is from Kubernetes alone.
    export = tmp_path / "all.rayledger"
    operator.cli("export", "-f", export)
    for source in ((), ("--server", operator.url), ("--ledger", export)):
        found = json.loads(rollout("history", CHAT, "-o", "json", *source).out)
        assert [(each["number"], each["phase"], each["manager"]) for each in found[:2] + found[3:]] == [
            (1, "Complete", "kubectl-client-side-apply"),
            (2, "RolledBack", "kubectl-client-side-apply"),
            (4, "Complete", "rayledger-undo/kubernetes-super-admin"),
        ]
        assert "env_vars.DB changed (masked)" in rollout("history", CHAT, *source).out
    assert "DB: [masked]" in rollout("history", CHAT, "--revision=2").out
    assert ROLLED_OUT in rollout("status", CHAT, "--ledger", export).out


@pytest.mark.parametrize("flags", [(), ("--server-side",)], ids=["client-side", "server-side"])
def test_an_undo_is_exact_and_the_next_apply_is_too(kube, rayledger, apply, rollout, flags):
    rayledger()
    first, second = chat(hostname="first"), chat("two:app", priorityClassName="system-node-critical")
    second["metadata"]["annotations"] |= {"argocd.argoproj.io/tracking-id": "chat:ray.io/RayService:ml/chat"}
    apply(first, *flags)
    rollout("status", CHAT)
    original = kube.get("rayservice", "chat")["spec"]
    assert "paused" in rollout("pause", CHAT).out
    apply(second, *flags)
    edited = kube.get("rayservice", "chat")["spec"]
    eventually(lambda: "rollout resume" in rollout("status", CHAT, "--watch=false").out)

    for dry_run in ("--dry-run", "--dry-run=server"):
        assert "dry run" in rollout("undo", CHAT, dry_run).out
        assert kube.get("rayservice", "chat")["spec"] == edited
    assert "Argo CD owns" in rollout("undo", CHAT).err
    assert kube.get("rayservice", "chat")["spec"] == original

    apply(second, *flags)
    service = kube.get("rayservice", "chat")
    assert service["spec"] == edited
    assert service["metadata"]["annotations"][labels.ROLLOUT_PAUSED] == "true"
    rollout("resume", CHAT)
    assert "revision 2" in rollout("status", CHAT, "--drained").out
    assert len([each for each in kube.list("raycluster") if "deletionTimestamp" not in each["metadata"]]) == 1
    assert "released as revision 3" in rollout("undo", CHAT, "--to-revision", 1).out
    assert kube.get("rayservice", "chat")["spec"] == original


def test_few_rights_are_enough_and_a_missing_one_is_named(kube, rayledger, apply, rollout, start, tmp_path):
    rayledger()
    apply(chat())
    only_chat = {"apiGroups": ["ray.io"], "resources": ["rayservices"], "resourceNames": ["chat"]}
    users = {}
    for name, verbs in (("viewer", ["get"]), ("editor", ["get", "patch"])):
        accounts.account(kube, name, only_chat | {"verbs": verbs})
        users[name] = {"KUBECONFIG": str(accounts.kubeconfig(kube, name, tmp_path))}
    viewer, editor = users.values()
    assert ROLLED_OUT in rollout("status", CHAT, env=viewer).out
    assert "may not get rayservices" in rollout("status", "rayservice/other", env=viewer, code=1).err

    # This head is never scheduled, so the release stays under way.
    apply(chat(nodeName="", nodeSelector={"no": "node"}))
    with proxied_api(tmp_path) as (proxy, through_proxy):
        following = start("status", CHAT, env=through_proxy)
        while "revision 2 Progressing" not in (line := following.stdout.readline()):
            assert line
        proxy.refuse()
        assert "Still trying" in following.stderr.readline()
        assert "may not patch rayservices" in rollout("abort", CHAT, env=viewer, code=1).err
        assert "not waiting at a step" in rollout("promote", CHAT, env=editor, code=1).err
        assert "promoted" in rollout("promote", CHAT, "--full", env=editor).out
        assert "goes back to revision 1" in rollout("abort", CHAT, env=editor).out
        proxy.mend()
        done = finished(following)
    assert done.code == 1
    assert "it was aborted" in done.err

    assert "may not get secrets" in rollout("undo", CHAT, env=editor, code=1).err
    listed = rollout("history", CHAT, env=viewer)
    assert "may not get secrets" in listed.err
    assert "rolled back to 1" in listed.out

    apply(chat(nodeName="", nodeSelector={"no": "other-node"}))
    following = start("status", CHAT, env=viewer)
    assert following.stdout.readline()
    kube.delete("rayservice", "chat")
    assert "it was deleted" in finished(following).err


def test_beside_kuberay_the_ledger_answers_and_nothing_is_steered(kube, rayledger, supervise, apply, rollout, tmp_path):
    supervise(KubeRay(tmp_path, kube.namespace))
    store = "--server", rayledger(mode="observe").url
    apply(chat())
    assert ROLLED_OUT in rollout("status", CHAT, *store).out
    assert "does not manage" in rollout("undo", CHAT, code=1).err
    assert "only a ledger has its revisions" in rollout("status", CHAT, code=2).err

    apply(chat(replies.BROKEN))
    assert "revision 2 Failed" in rollout("status", CHAT, *store, code=1).out
    apply(chat("two:app"))
    assert "revision 3 Complete" in rollout("status", CHAT, *store).out
    assert "import_path broken:app -> two:app" in rollout("history", CHAT, *store).out
