"""What `rayledger why` says of a cluster that asks for idle termination."""

from collections.abc import Iterator

from rayledger_core.diagnosis.claims import seen
from rayledger_core.diagnosis.context import OwnerContext
from rayledger_core.kube.text import sentence
from rayledger_core.state import RayCluster, idleness
from rayledger_proto.incidents import Claim


def idle_facts(owner: OwnerContext) -> Iterator[Claim]:
    cluster = owner.obj
    if not isinstance(cluster, RayCluster) or (options := idleness.options_of(cluster)) is None:
        return
    if not owner.managed:
        yield seen("It asks for idle termination, which rayledger carries out only in `manage`.", cluster)
    elif period := owner.idle_suspension:
        yield seen(f"It is suspended because {idleness.describe_period(period)}.", cluster)
        yield seen(f"A RayJob that selects it resumes it, and so does `{idleness.resume_command(cluster)}`.", cluster)
    elif probe := idleness.latest(owner.view, cluster):
        if since := probe.answer.idle_since:
            yield seen(sentence(idleness.describe_deadline(since, options)), probe)
        else:
            yield seen(f"It does not count as idle: {idleness.describe(probe.answer)}.", probe)
