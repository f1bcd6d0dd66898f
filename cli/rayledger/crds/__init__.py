"""Our CustomResourceDefinitions, for clusters that lack KubeRay's."""

import json

import yaml

from rayledger.crds.definitions import DEFINITIONS


def render() -> str:
    """RayCluster, RayService and RayJob, as one YAML stream."""
    # The schemas share parts, which YAML would write as aliases. The trip through JSON separates them.
    return yaml.safe_dump_all(json.loads(json.dumps(DEFINITIONS)), sort_keys=False, explicit_start=True)
