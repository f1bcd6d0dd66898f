"""A history of two namespaces, in which whatever belongs to the second has "bank" in it."""

from rayledger_proto.base import Position, Ref
from rayledger_proto.decisions import Checkpoint
from rayledger_proto.gaps import Gap
from rayledger_proto.incidents import Claim
from rayledger_proto.policy import Policy
from tests.support.ledger import START, STREAM, Story, observed, ref, snapshot
from tests.web.stories import captured, incident

LOG = "the prompt was private"
NODE = Ref(kind="Node", name="gpu-7", uid="uid-gpu-7")


def two_tenants(ours="ml", theirs="bank"):
    chat, head = ref("RayService", "chat", namespace=ours), ref("Pod", "chat-head", namespace=ours)
    loans, pod = ref("RayService", "bank-loans", namespace=theirs), ref("Pod", "bank-head", namespace=theirs)
    story = Story(*snapshot("s", observed(chat, "listed"), observed(loans, "listed"), observed(NODE, "listed")))
    marks = {"began": story.events[0].position, "ended": story.events[-1].position}
    story.add(Checkpoint(term="t", policy=Policy(), part=0, parts=1, entries={loans.uid: {"log": LOG}}, **marks))
    # An owner reference can name any UID.
    story.add(observed(head, "added", chat), observed(pod, "added", chat), captured("bank secrets", pod))
    story.add(captured(LOG, head).model_copy(update={"owner_uid": chat.uid}))
    quote = Claim(text=f"Its log says: {LOG}", evidence=[Position(STREAM, len(story.events))])
    exited = Claim(text="The head exited.", at=START, evidence=[Position(STREAM, len(story.events) - 3)])
    story.add(incident(id="aaaa", owner=chat, cause=[exited, quote]), incident(id="bbbb", owner=loans))
    shared = {
        "shared": True,
        "summary": "It took down rayservice/bank-loans.",
        "impact": [Claim(text=f"{each.namespace}/{each}: no endpoint is left.", about=each) for each in (chat, loans)],
        "cause": [Claim(text="Asking bank-head gave nothing.")],
        "remedy": "Remove bank-loans.",
        "command": "kubectl get rayservice/bank-loans",
        "labels": {"team": "bank"},
    }
    return story.add(
        incident(id="cccc", kind="NodeLost", owner=NODE, affected=[loans, chat, pod], **shared),
        incident(id="dddd", kind="DashboardUnreachable", owner=loans, affected=[loans, chat], **shared),
        incident(id="eeee", kind="NodeLost", owner=NODE, affected=[loans], **shared),
        Gap(id="g", cause="downtime", message="The watcher was away.", since=START, until=START),
    )
