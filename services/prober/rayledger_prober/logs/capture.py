"""Fetches one container's last words."""

import asyncio
from contextlib import suppress
from datetime import datetime

from rayledger_core.ray import specs
from rayledger_core.state import View
from rayledger_core.state.objects import parse_time
from rayledger_prober.logs.tails import tail_of
from rayledger_prober.logs.targets import ROUNDING, CaptureTarget
from rayledger_prober.masker import Masker, Maskers
from rayledger_prober.tokens import find_token
from rayledger_proto.base import Json, Ref
from rayledger_proto.probes import ContainerCaptured
from rayledger_runtime.kube import ApiError, Kube, Reply, Unreachable, path_of
from rayledger_runtime.settings import Settings

# Far more than is kept, to reach back to the start of a panic; then few, in case the lines are huge.
LINES_TO_ASK_FOR = (3000, 100)
MAX_LOG_BYTES = 8 << 20
LOG_SECONDS = 10
LONGEST_MESSAGE = 2000

FLAG_OFF = "logs are not saved without --capture-logs"
FORBIDDEN = "this account may not get pods/log"
GONE = "the log was already gone"


class Withheld(Exception):
    pass


async def capture(
    kube: Kube, settings: Settings, view: View, suspect: CaptureTarget, scrubbers: Maskers
) -> ContainerCaptured:
    owners = {each.ref.kind: each for each in view.objects.owner_chain(suspect.pod)}
    cluster, job = owners.get("RayCluster"), owners.get("RayJob")
    # A submitter prints its driver's log, and the driver has the environment of the cluster that it runs on.
    host = cluster or (job and view.objects.cluster_of(job))
    scrubber = scrubbers[host.uid if host else ""]
    try:
        lines, withheld = await _log(kube, settings, suspect, scrubber), ""
    except Withheld as reason:
        lines, withheld = None, str(reason)
    end = suspect.end

    def read() -> tuple[str, str | None]:
        message = scrubber.output(end.message, LONGEST_MESSAGE) if end else ""
        if not lines:
            return message, None if lines is None else ""
        scrubber.study_first()
        return message, tail_of(lines, scrubber)

    message, log = await scrubber.fit(kube, read, *owners.values())
    return ContainerCaptured(
        pod=suspect.pod.ref,
        owner_uid=cluster.uid if cluster else suspect.pod.owner_uid,
        container=suspect.container,
        run=suspect.run,
        state="terminated" if end else "stuck",
        exit_code=end.exit_code if end else None,
        reason=end.reason if end else "",
        message=message,
        started_at=suspect.started,
        finished_at=end.finished if end else None,
        log=log,
        withheld=withheld,
    )


async def _log(kube: Kube, settings: Settings, suspect: CaptureTarget, scrubber: Masker) -> list[str]:
    if not settings.capture_logs:
        raise Withheld(FLAG_OFF)
    # Side by side, because a dead pod is about to be deleted.
    reading = asyncio.create_task(_raw_pod(kube, suspect.pod.ref))
    try:
        lines = await _lines(kube, suspect)
        pod = await reading
    finally:
        reading.cancel()
    if pod is None:
        raise Withheld("the pod could not be read, so its secrets could not be taken out of the log")
    scrubber.learn(pod)
    scrubber.add((await find_token(kube, settings, pod)).value)
    return lines


async def _raw_pod(kube: Kube, ref: Ref) -> Json | None:
    with suppress(ApiError):
        pod = await kube.get("Pod", ref.namespace, ref.name)
        return pod if specs.string(pod, "metadata", "uid") == ref.uid else None
    return None


async def _lines(kube: Kube, suspect: CaptureTarget) -> list[str]:
    """The kubelet may have restarted the container since it was seen, so the times say whose log this is."""
    silent = False
    for previous in (suspect.previous, not suspect.previous) if suspect.end else (False,):
        reply = await _fetch(kube, suspect, previous=previous)
        if reply.status == 403:
            raise Withheld(FORBIDDEN)
        if reply.status >= 500:
            raise Withheld(f"the API server answered {reply.status} when asked for the log")
        if reply.status != 200:
            continue
        silent |= not reply.body and previous == suspect.previous
        stamped = [line.partition(" ") for line in reply.body.decode(errors="replace").removesuffix("\n").split("\n")]
        # With no time, the line is the kubelet's own complaint, which it sends with status 200.
        if (first := parse_time(stamped[0][0])) and _is_during(first, suspect):
            return [text for _, _, text in stamped]
    if not silent:
        raise Withheld(GONE)
    return []


def _is_during(time: datetime, suspect: CaptureTarget) -> bool:
    finished = suspect.end.finished if suspect.end else None
    too_early = suspect.started is not None and time < suspect.started - ROUNDING
    return not too_early and (finished is None or time < finished + ROUNDING)


async def _fetch(kube: Kube, suspect: CaptureTarget, *, previous: bool) -> Reply:
    path = f"{path_of('Pod', suspect.pod.ref.namespace, suspect.pod.name)}/log"
    params = {"container": suspect.container, "previous": str(previous).lower(), "timestamps": "true"}
    for lines in LINES_TO_ASK_FOR:
        with suppress(Unreachable):
            asked = params | {"tailLines": str(lines)}
            return await kube.request("GET", path, params=asked, timeout=LOG_SECONDS, limit=MAX_LOG_BYTES)
    raise Withheld("the log could not be fetched")
