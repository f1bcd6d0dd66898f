"""`rayledger alerts`: checking a receivers file, and the dry run."""

import asyncio
import json
import subprocess
from datetime import timedelta

from rayledger_proto.gaps import Gap
from rayledger_proto.observations import KubeCluster, SnapshotBegan
from tests.support.alerting import changed, incident
from tests.support.ledger import START, Story, append
from tests.support.programs import RAYLEDGER

SLACK = "receivers:\n- {name: chat, type: slack, url: 'https://example.com/a'}\n"


def alerts(tmp_path, text, *flags):
    (tmp_path / "alerts.yaml").write_text(text)
    command = [RAYLEDGER, "alerts", "--alerts", tmp_path / "alerts.yaml", *flags]
    return subprocess.run(command, capture_output=True, text=True, timeout=120)


def test_check_refuses_a_misspelt_kind_and_warns_of_a_missing_heartbeat(tmp_path):
    done = alerts(tmp_path, f"{SLACK}routes:\n- to: chat\n  kind: HeadStateLoss\n", "--check")
    assert done.returncode == 2 and "line 5" in done.stderr and "did you mean HeadStateLost?" in done.stderr
    done = alerts(tmp_path, SLACK, "--check")
    assert done.returncode == 0 and "no `heartbeat`" in done.stderr
    done = alerts(tmp_path, SLACK + "heartbeat: {url: 'https://example.com/b'}", "--check")
    assert (done.returncode, done.stderr) == (0, "")


def test_the_dry_run_takes_several_namespaces_names_the_cluster_and_counts_blindness(tmp_path):
    def gap(id, since, until):
        since, until = (START + timedelta(seconds=each) for each in (since, until))
        return Gap(id=id, cause="downtime", message="the watcher was not running", since=since, until=until)

    story = Story(SnapshotBegan(snapshot="s", reason="test", cluster=KubeCluster(name="prod-eu", uid="u")))
    story.add(*(changed(incident(name, namespace=name, opened_at=START), START) for name in "abc"))
    story.add(gap("short", 100, 110), gap("long", 1000, 1100), gap("same", 1050, 1300))
    asyncio.run(append(f"sqlite:///{tmp_path}/ledger.db", story.deliveries()))
    done = alerts(
        tmp_path, SLACK, "-n", "a,b", "--ledger", tmp_path / "ledger.db", "--since", "2020-01-01", "-o", "json"
    )
    told = [(each["change"], each["alert"]) for each in json.loads(done.stdout)["messages"]]
    assert [(change, alert["owner"]["namespace"] or alert["kind"]) for change, alert in told] == [
        *(("firing", each) for each in ("a", "b", "RayledgerBlind")),
        ("resolved", "RayledgerBlind"),
    ]
    assert {alert["labels"]["cluster"] for _, alert in told} == {"prod-eu"}
