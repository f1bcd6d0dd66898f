"""The table of evidence sources."""

import pytest

from rayledger_core.state.evidence import EVIDENCE_SOURCES
from rayledger_core.state.evidence.source import EvidenceSource
from rayledger_proto.envelope import PAYLOADS


def test_every_event_that_the_prober_collects_has_a_source():
    assert set(EVIDENCE_SOURCES) == {payload for payload in PAYLOADS.values() if payload.topic == "probed"}


def test_a_source_must_say_where_its_log_data_is_and_who_may_see_it():
    class Silent(EvidenceSource):
        def record(self, history, state, payload, when):
            pass

    with pytest.raises(TypeError, match=r"for_reader_without_logs.*outline_log_data"):
        Silent()
