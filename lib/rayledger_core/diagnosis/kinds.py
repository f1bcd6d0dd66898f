"""The table of incident kinds, gathered from the modules of `rules`. Each kind has a section in the runbook."""

from importlib import import_module
from pkgutil import iter_modules

from rayledger_core.diagnosis import rules
from rayledger_core.diagnosis.findings import GlobalRule, IncidentKind, OwnerRule
from rayledger_proto.incidents import Incident

_MODULES = [import_module(f"{rules.__name__}.{each.name}") for each in iter_modules(rules.__path__)]

INCIDENT_KINDS: dict[str, IncidentKind] = {
    kind.name: kind for module in _MODULES for kind in vars(module).values() if isinstance(kind, IncidentKind)
}
OWNER_RULES: list[OwnerRule] = sorted(
    (rule for kind in INCIDENT_KINDS.values() for rule in kind.owner_rules), key=lambda rule: rule.priority
)
CRON_JOB_RULES = [rule for kind in INCIDENT_KINDS.values() if kind.for_cron_jobs for rule in kind.owner_rules]
GLOBAL_RULES: list[GlobalRule] = sorted(
    (rule for kind in INCIDENT_KINDS.values() for rule in kind.global_rules), key=lambda rule: rule.priority
)


def kind_of(incident: Incident) -> IncidentKind:
    """A ledger may hold a kind of another release. That gets the defaults, which reveal the least."""
    return INCIDENT_KINDS.get(incident.kind) or IncidentKind(incident.kind)
