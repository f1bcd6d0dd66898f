"""Failures of requests that rayledger once missed."""

from tests.corpus.labels import failure
from tests.corpus.workloads import code, service

SHOP = """
    import asyncio, pathlib
    from ray import serve

    MOOD = pathlib.Path("/tmp/mood")

    @serve.deployment(ray_actor_options={"num_cpus": 0.1})
    class Shop:
        async def __call__(self, request):
            mood = MOOD.read_text().strip() if MOOD.exists() else ""
            if mood == "error":
                raise KeyError("price")
            if mood == "hang":
                await asyncio.sleep(3600)
            return "hello"

    app = Shop.bind()
"""


@failure(
    "The handler raises KeyError on every request.",
    says=[r"KeyError", r"main\.py", r"\d+%|all \d+"],
    pages=True,
    advice=["RequestsFailing"],
)
def handler_raises(scene):
    scene.apply(code(main=SHOP), service())
    scene.await_serving()
    traffic = scene.traffic()
    scene.wait(lambda: traffic.counts()[200] > 60)
    scene.fault_begins()
    scene.in_head("echo error > /tmp/mood")
    scene.wait(lambda: traffic.counts()[500] > 5)
    scene.verdict(after=45)

    incident = scene.advice("RequestsFailing", "")
    scene.in_head("rm /tmp/mood")
    scene.wait(lambda: traffic.counts(last=10) == {200: 10})
    scene.sees_it_go(incident)
