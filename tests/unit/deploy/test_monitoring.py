"""The Prometheus rules and the dashboard, under the real promtool."""

import json
import re
import subprocess

import yaml

from tests.support.programs import CHECKOUT, installed

FOLDER = CHECKOUT / "deploy/monitoring"
RULES = yaml.safe_load((FOLDER / "rules.yaml").read_text())["groups"][0]["rules"]
PANELS = json.loads((FOLDER / "dashboard.json").read_text())["panels"]
QUERIES = [target["expr"] for panel in PANELS for target in panel["targets"]]


def promtool(*arguments):
    done = subprocess.run([installed("monitoring") / "promtool", *arguments], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


def test_the_rules_pass_their_tests():
    promtool("test", "rules", FOLDER / "rules_test.yaml")


def test_every_rule_is_tested_and_documented():
    for text in ((FOLDER / "rules_test.yaml").read_text(), (CHECKOUT / "docs/monitoring.md").read_text()):
        assert [rule["alert"] for rule in RULES if rule["alert"] not in text] == []


def test_the_dashboards_queries_parse(tmp_path):
    rules = [{"record": f"panel:{index}", "expr": query} for index, query in enumerate(QUERIES)]
    (tmp_path / "rules.yaml").write_text(yaml.safe_dump({"groups": [{"name": "panels", "rules": rules}]}))
    promtool("check", "rules", tmp_path / "rules.yaml")


def test_every_metric_that_is_used_is_one_of_ours():
    source = "".join(path.read_text() for top in ("lib", "services") for path in (CHECKOUT / top).rglob("*.py"))
    queries = " ".join([*QUERIES, *(rule["expr"] for rule in RULES)])
    used = {
        name.removesuffix("_total")
        for name in re.findall(r"\b(?:kuberay_|rayledger_store_|(?=rayledger_))(\w+)", queries)
    }
    assert sorted(name for name in used if f'"{name}"' not in source) == []
