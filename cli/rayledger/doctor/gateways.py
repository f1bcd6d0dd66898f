"""Checks the Gateway API, if a RayService needs it."""

from rayledger.doctor.access import lacking_rights
from rayledger.doctor.results import CheckResult
from rayledger_core.ray.kinds import KINDS
from rayledger_core.state import RayService, View, gateway_api
from rayledger_core.state.rollout import Rollout
from rayledger_runtime.kube import Kube
from rayledger_runtime.rights import PolicyRule
from rayledger_runtime.settings import Settings


async def check_gateways(kube: Kube, view: View, settings: Settings) -> list[CheckResult]:
    services = [each for each in view.objects.of_kind(RayService) if each.spec.incremental]
    if not services:
        return []
    found = [result for each in services if (result := _check(view, each, settings))]
    if settings.mode == "manage":
        kinds = sorted({kind for each in services for kind in gateway_api.needed_kinds(each)})
        wanted = [PolicyRule(verb, kind) for kind in kinds for verb in KINDS[kind].manage_verbs]
        lacking = await lacking_rights(kube, wanted, sorted({each.namespace for each in services}))
        found += [CheckResult("gateway", "problem", each, "grant that, for incremental upgrades") for each in lacking]
    return found or [CheckResult("gateway", "ok", "the Gateway API is available for incremental upgrades")]


def _check(view: View, service: RayService, settings: Settings) -> CheckResult | None:
    name = f"{service.namespace}/{service.name}"
    if why := gateway_api.why_unseen(view, service):
        message = f"the RayService {name} upgrades through the Gateway API, but {why}"
        remedy = "install the Gateway API's CRDs, and let this account list and watch gateways and httproutes"
        return CheckResult("gateway", "problem" if settings.mode == "manage" else "warning", message, remedy, (name,))
    if obj := gateway_api.unaccepted(Rollout.of(view.objects, service)):
        message = f"{gateway_api.judge_of(obj)} has not accepted {obj.ref}"
        remedy = f"see `kubectl -n {obj.namespace} describe {obj.ref}`"
        return CheckResult("gateway", "warning", message, remedy, (name,))
    return None
