"""The table of incident kinds agrees with the rules and with the runbook."""

import importlib
import pkgutil
import re

import pytest

from rayledger_core.diagnosis import rules
from rayledger_core.diagnosis.findings import IncidentKind
from rayledger_core.diagnosis.kinds import GLOBAL_RULES, INCIDENT_KINDS, OWNER_RULES
from tests.support.programs import CHECKOUT


def test_every_declared_kind_is_in_the_table():
    modules = [
        importlib.import_module(f"{rules.__name__}.{each.name}") for each in pkgutil.iter_modules(rules.__path__)
    ]
    declared = {each for module in modules for each in vars(module).values() if isinstance(each, IncidentKind)}
    assert declared == set(INCIDENT_KINDS.values())


def test_every_kind_has_a_section_of_the_runbook():
    sections = set(re.findall(r"^## (\w+)$", (CHECKOUT / "docs/runbook.md").read_text(), re.MULTILINE))
    assert sections - {"RayledgerBlind"} == set(INCIDENT_KINDS)


@pytest.mark.parametrize("ordered", [OWNER_RULES, GLOBAL_RULES], ids=["owner", "global"])
def test_no_two_rules_share_a_priority(ordered):
    assert len({rule.priority for rule in ordered}) == len(ordered)


def test_kinds_suppress_only_kinds_that_exist():
    for kind in INCIDENT_KINDS.values():
        assert {*kind.explains, *kind.explains_in_outage, *kind.absorbs} <= INCIDENT_KINDS.keys()
