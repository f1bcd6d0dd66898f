"""The table of incident kinds agrees with the rules and with the runbook."""

import re

import pytest

from rayledger_core.diagnosis.kinds import GLOBAL_RULES, INCIDENT_KINDS, OWNER_RULES
from tests.support.programs import CHECKOUT


def test_every_kind_has_a_section_of_the_runbook():
    sections = set(re.findall(r"^## (\w+)$", (CHECKOUT / "docs/runbook.md").read_text(), re.MULTILINE))
    assert sections - {"RayledgerBlind"} == set(INCIDENT_KINDS)


@pytest.mark.parametrize("ordered", [OWNER_RULES, GLOBAL_RULES], ids=["owner", "global"])
def test_no_two_rules_share_a_priority(ordered):
    assert len({rule.priority for rule in ordered}) == len(ordered)


def test_kinds_suppress_only_kinds_that_exist():
    for kind in INCIDENT_KINDS.values():
        assert {*kind.explains, *kind.explains_in_outage, *kind.absorbs} <= INCIDENT_KINDS.keys()
