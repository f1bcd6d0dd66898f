"""One look at Ray, with no bus."""

import asyncio
from collections.abc import Iterator
from contextlib import suppress

from rayledger_core.state import Pod, View
from rayledger_core.state.objects import EPOCH
from rayledger_prober.collectors import Survey
from rayledger_prober.dashboard import DashboardClient, HeadReplaced
from rayledger_prober.logs import targets as suspects
from rayledger_prober.logs.capture import capture
from rayledger_prober.logs.targets import CaptureTarget
from rayledger_prober.masker import Maskers
from rayledger_prober.targets import target_of
from rayledger_prober.transport import NoAnswer, open_transport
from rayledger_proto.base import Payload
from rayledger_proto.probes import ContainerCaptured, HeadProbed
from rayledger_runtime.clock import now
from rayledger_runtime.kube import Kube
from rayledger_runtime.settings import Settings

PROBE_SECONDS = 12.0
CAPTURE_SECONDS = 10.0
MOST_CAPTURES = 100


async def probe_once(kube: Kube, settings: Settings, view: View) -> list[Payload]:
    """A probe of each running head, then the newest captures. Sends Ray only GETs, and leaves the view as it is."""
    scrubbers = Maskers(settings, view)
    targets = filter(None, (target_of(view, cluster) for cluster in view.objects.of_kind("RayCluster")))
    async with open_transport(kube, settings, read_only=True) as route:
        heads = [
            DashboardClient(target, kube, route, settings, scrubbers[target.cluster.uid], view) for target in targets
        ]
        probes = await asyncio.gather(*map(_probe, heads))

    async def captured(suspect: CaptureTarget) -> ContainerCaptured | None:
        with suppress(TimeoutError):
            async with asyncio.timeout(CAPTURE_SECONDS):
                return await capture(kube, settings, view, suspect, scrubbers)
        return None

    found = _suspects(view, {probe.cluster.uid: probe for probe in probes})
    newest = sorted(found, key=lambda suspect: suspect.started or EPOCH)[-MOST_CAPTURES:]
    return [*probes, *filter(None, await asyncio.gather(*map(captured, newest)))]


async def _probe(head: DashboardClient) -> HeadProbed:
    probe = head.unknown(NoAnswer("timeout", f"the head did not answer within {PROBE_SECONDS:g} s"))
    survey, healthy = Survey(""), None
    try:
        async with asyncio.timeout(PROBE_SECONDS):
            probe = (await head.read()).probe
            healthy = await head.proxy_is_healthy()
            if probe.incarnation:
                survey = Survey(probe.incarnation)
                await survey.refresh(head, kills=True)
    except HeadReplaced:
        return head.unknown(NoAnswer("error", "the head restarted while it was being asked"))
    except TimeoutError:
        pass  # What was learned until now still holds.
    return survey.added_to(probe).model_copy(update={"proxy_healthy": healthy})


def _suspects(view: View, probes: dict[str, HeadProbed]) -> Iterator[CaptureTarget]:
    for pod in view.objects.of_kind("Pod"):
        if isinstance(pod, Pod):
            yield from suspects.ended(pod)
    for cluster in view.objects.of_kind("RayCluster"):
        head, probe = view.objects.head(cluster), probes.get(cluster.uid)
        for pod in view.objects.pods(cluster):
            # One look cannot tell for how long a demand has been unmet.
            yield from suspects.stuck(pod, head, probe, now(), starved=bool(probe and probe.demands))
