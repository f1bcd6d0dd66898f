"""Removes log data from an incident, for readers and receivers that may not have any."""

from rayledger_core.diagnosis.kinds import kind_of
from rayledger_core.diagnosis.upcast import without_quotations
from rayledger_proto.incidents import CLAIM_FIELDS, Claim, Incident


def without_output(incident: Incident) -> Incident:
    """The same object if it holds no log data."""
    may_quote = kind_of(incident).may_quote_logs
    changes = {} if incident.output_separated else without_quotations(incident, may_quote_logs=may_quote)
    for name in CLAIM_FIELDS:
        claims: tuple[Claim, ...] = changes.get(name, getattr(incident, name))
        changes[name] = tuple(each.model_copy(update={"output": ""}) if each.output else each for each in claims)
    if all(getattr(incident, name) == value for name, value in changes.items()):
        return incident
    return incident.model_copy(update=changes | {"output_separated": True})
