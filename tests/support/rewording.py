"""Rewords every text that planners and diagnosis rules put into the ledger or into Kubernetes."""

from dataclasses import replace

from rayledger_core.diagnosis.incident_tracker import IncidentTracker
from rayledger_core.engine import engine
from rayledger_core.planners import status_writer
from rayledger_core.planners.plan_builder import PlanBuilder
from rayledger_proto.incidents import CLAIM_FIELDS

# Planners copy messages from one status to the next, so rewording a text twice must give the same as doing it once.
WORDINGS = {
    "louder": str.upper,
    "longer": lambda text: text.ljust(1000, "!"),
    "all alike": lambda _: "Something happened.",
}


def reword(monkeypatch, wording):
    """`wording` maps a text to its new form."""

    def said(text):
        return text and wording(text)

    def wrap(owner, name, wrapper):
        real = getattr(owner, name)
        monkeypatch.setattr(owner, name, lambda *arguments, **options: wrapper(real, *arguments, **options))

    def event(real, plan, reason, message, **options):
        if options.get("key") == message:
            options["key"] = said(message)
        return real(plan, reason, said(message), **options)

    def status(real, plan, fields, conditions):
        message = {"message": said(fields["message"])} if "message" in fields else {}
        conditions = {type: each and replace(each, message=said(each.message)) for type, each in conditions.items()}
        return real(plan, fields | message, conditions)

    def decision(real, *arguments):
        plan = real(*arguments)
        actions = [
            each if each.do == "announce" else each.model_copy(update={"because": said(each.because)})
            for each in plan.actions
        ]
        return replace(plan, actions=tuple(actions), error=said(plan.error))

    def finding(real, tracker, found):
        texts = {name: said(getattr(found, name)) for name in ("summary", "remedy", "command", "prevention")}
        lists = {name: tuple(map(said, getattr(found, name))) for name in ("ruled_out", "unknown", "not_allowed")}
        claims = {
            name: tuple(each.model_copy(update={"text": said(each.text)}) for each in getattr(found, name))
            for name in CLAIM_FIELDS
        }
        return real(tracker, replace(found, **texts, **lists, **claims))

    for name in ("stall", "wait"):
        wrap(PlanBuilder, name, lambda real, plan, reason, message: real(plan, reason, said(message)))
    wrap(PlanBuilder, "record_event", event)
    wrap(status_writer, "write", status)
    wrap(engine, "decide", decision)
    wrap(IncidentTracker, "record", finding)
