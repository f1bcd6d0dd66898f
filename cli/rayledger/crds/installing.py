"""Creates the CRDs that a cluster lacks."""

from rayledger.crds import definitions
from rayledger_proto.base import Json
from rayledger_runtime.errors import UserError
from rayledger_runtime.kube import ApiError, Kube


async def install_missing(context: str | None) -> dict[str, bool]:
    """Whether each CRD was created, by name. It never updates one, so it needs no right that could harm KubeRay's."""
    async with Kube.connect(context) as kube:
        return {each["metadata"]["name"]: await _create(kube, each) for each in definitions()}


async def _create(kube: Kube, definition: Json) -> bool:
    try:
        await kube.create(definition)
    except ApiError as error:
        if error.reason == "AlreadyExists":
            return False
        raise UserError(f"cannot create the CRD {definition['metadata']['name']} ({error})") from None
    return True
