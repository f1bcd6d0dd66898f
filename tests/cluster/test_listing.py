"""Long lists from the real API server."""

import tracemalloc

from rayledger_runtime.kube import Kube

OBJECTS = 550
MEGABYTES = 40
"""Read in pages of 500, they take over 100."""


async def test_a_long_list_comes_whole_and_is_never_held_at_once(kube):
    names = [f"map-{number:03}" for number in range(OBJECTS)]
    data = {f"key-{number}": f"value-{number}" for number in range(300)}
    kube.apply(*({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": name}, "data": data} for name in names))
    listed, versions = [], set()
    async with Kube.connect(None) as client:
        tracemalloc.start()
        try:
            async for items, version in client.pages("ConfigMap", kube.namespace):
                listed += [item["metadata"]["name"] for item in items]
                versions.add(version)
            peak = tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()
    assert [name for name in listed if name.startswith("map-")] == names
    assert len(versions) == 1
    assert peak / 1e6 < MEGABYTES
