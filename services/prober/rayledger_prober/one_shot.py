"""Probes every Ray head once, without the bus, for commands that have no ledger to read."""

import asyncio
from collections.abc import Iterator
from contextlib import suppress

from rayledger_core.diagnosis.context import top_owner
from rayledger_core.kube.timestamps import EPOCH
from rayledger_core.state import KubeObject, Pod, RayCluster, View
from rayledger_prober.collectors.host import CollectorHost
from rayledger_prober.context import ProberContext, open_context
from rayledger_prober.dashboard import RESTARTED, DashboardClient, HeadReplaced
from rayledger_prober.inspection.inspector import Inspector
from rayledger_prober.logs.capture import capture
from rayledger_prober.logs.targets import CaptureTarget, ended, stuck
from rayledger_prober.targets import target_of
from rayledger_prober.transport import NoAnswer
from rayledger_proto.base import Payload
from rayledger_proto.probes import ContainerCaptured, HeadProbed
from rayledger_runtime.clock import now
from rayledger_runtime.kube import Kube
from rayledger_runtime.settings import Settings

PROBE_SECONDS = 12.0
INSPECTION_SECONDS = 12.0
CAPTURE_SECONDS = 10.0
MAX_CAPTURES = 100


async def probe_once(kube: Kube, settings: Settings, view: View) -> list[Payload]:
    """A probe of each running head, then the newest log captures. Sends only GETs, and does not change the view."""
    async with open_context(kube, settings, view, read_only=True) as context:
        heads = filter(None, (target_of(view, cluster) for cluster in view.objects.of_kind(RayCluster)))
        probes = await asyncio.gather(*(_probe(DashboardClient(head, context)) for head in heads))
        found = _capture_targets(view, {probe.cluster.uid: probe for probe in probes})
        newest = sorted(found, key=lambda target: target.started or EPOCH)[-MAX_CAPTURES:]
        return [*probes, *filter(None, await asyncio.gather(*(_capture(context, target) for target in newest)))]


async def inspect_once(kube: Kube, settings: Settings, view: View, obj: KubeObject) -> list[Payload]:
    """Looks inside the clusters that this object has or is part of. The view must hold their probes."""
    top = top_owner(view, obj)
    clusters = {
        view.objects.cluster_of(top),
        *view.objects.children(top, RayCluster),
        view.objects.get(top.uid, RayCluster),
    }
    found: list[Payload] = []

    async def keep(payload: Payload) -> None:
        found.append(payload)

    async def inspect(head: DashboardClient, probe: HeadProbed) -> None:
        with suppress(TimeoutError, HeadReplaced):
            async with asyncio.timeout(INSPECTION_SECONDS):
                inspector, reading = Inspector(head, keep, asyncio.Semaphore()), await head.read()
                await inspector.probed(probe.model_copy(update={"serve": reading.probe.serve}), reading.details)
                await inspector.inspect_now()
                if inspector.reporter.unread_ips:
                    await inspector.inspect_now()  # Only a second failure is reported.

    async with open_context(kube, settings, view, read_only=True) as context:
        probed = ((target_of(view, each), view.probe(each)) for each in clusters if each)
        answering = [
            (target, probe.answer) for target, probe in probed if target and probe and probe.answer.incarnation
        ]
        await asyncio.gather(*(inspect(DashboardClient(target, context), probe) for target, probe in answering))
    return found


async def _capture(context: ProberContext, target: CaptureTarget) -> ContainerCaptured | None:
    with suppress(TimeoutError):
        async with asyncio.timeout(CAPTURE_SECONDS):
            return await capture(context, target)
    return None


async def _probe(head: DashboardClient) -> HeadProbed:
    probe = head.failed_probe(NoAnswer("timeout", f"the head did not answer within {PROBE_SECONDS:g} s"))
    collectors = CollectorHost(head)
    try:
        async with asyncio.timeout(PROBE_SECONDS):
            probe = (await head.read()).probe
            await collectors.proxy.check(head)
            if probe.incarnation:
                await collectors.collect(probe.incarnation)
    except HeadReplaced:
        return head.failed_probe(RESTARTED)
    except TimeoutError:
        pass  # What was learned until now still holds.
    return collectors.add_results(probe)


def _capture_targets(view: View, probes: dict[str, HeadProbed]) -> Iterator[CaptureTarget]:
    for pod in view.objects.of_kind(Pod):
        yield from ended(pod)
    for cluster in view.objects.of_kind(RayCluster):
        head, probe = view.objects.head(cluster), probes.get(cluster.uid)
        for pod in view.objects.pods(cluster):
            # A single probe cannot tell for how long a demand has been unmet.
            yield from stuck(pod, head, probe, now(), starved=bool(probe and probe.demands))
