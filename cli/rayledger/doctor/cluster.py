"""The checks that need Kubernetes. One that fails can make the later ones impossible."""

from collections.abc import AsyncIterator

from rayledger.doctor import access, add_ons, gateways, heads, installed
from rayledger.doctor.results import CheckResult, from_error
from rayledger_core.kube import nested
from rayledger_core.state import View
from rayledger_prober.one_shot import probe_once
from rayledger_proto.base import Position
from rayledger_proto.envelope import Stored, wrap
from rayledger_proto.observations import KubeCluster
from rayledger_proto.probes import HeadProbed
from rayledger_runtime.clock import now
from rayledger_runtime.errors import UserError
from rayledger_runtime.kube import ApiError, Kube
from rayledger_runtime.kube.identity import identify
from rayledger_runtime.settings import Settings
from rayledger_watcher.one_shot import list_once


async def check_cluster(settings: Settings) -> tuple[list[CheckResult], KubeCluster | None]:
    findings, cluster = [], None
    try:
        async with Kube.connect(settings.context) as kube:
            cluster = await identify(kube, settings)
            async for finding in _check(kube, cluster, settings):
                findings.append(finding)
    except UserError as error:
        findings.append(from_error("cluster", error))
    except ApiError as error:
        findings.append(CheckResult("cluster", "problem", f"the API server failed a request ({error})", "try again"))
    return findings, cluster


async def _check(kube: Kube, cluster: KubeCluster, settings: Settings) -> AsyncIterator[CheckResult]:
    version = nested.string((await kube.request("GET", "/version")).checked(), "gitVersion")
    yield CheckResult("cluster", "ok", f"Kubernetes {version} answers for the cluster {cluster}")
    rights = await access.check_rights(kube, settings)
    for finding in rights:
        yield finding
    if missing := await installed.missing_crds(kube):
        yield missing
        return
    try:
        view = await _view(kube, settings)
    except UserError:
        if all(finding.level != "problem" for finding in rights):
            raise
        yield CheckResult(
            "heads", "warning", "the CRDs' age, KubeRay and the heads were not checked", "grant those rights"
        )
        return
    observed = await probe_once(kube, settings.model_copy(update={"capture_logs": False}), view)
    probes = [each for each in observed if isinstance(each, HeadProbed)]
    for finding in (
        *installed.check_crds(view, settings.mode),
        installed.check_operator(view, settings.mode),
        *await gateways.check_gateways(kube, view, settings),
        *await add_ons.check_add_ons(kube, view, settings),
        *heads.check_heads(view, probes, settings),
        *heads.check_versions(view, probes),
    ):
        yield finding


async def _view(kube: Kube, settings: Settings) -> View:
    view = View()
    for sequence, payload in enumerate(await list_once(kube, settings), 1):
        view.apply(Stored(Position(0, sequence), wrap(payload, id=str(sequence), source="/rayledger", time=now())))
    return view
