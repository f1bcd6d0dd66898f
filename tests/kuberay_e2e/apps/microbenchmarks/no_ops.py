"""A stand-in for the app of this name in ray-project/serve_workloads: it answers every request at once."""

from ray import serve


@serve.deployment(max_ongoing_requests=1_000_000)
class NoOp:
    def __call__(self, request):
        return "ok"


def app_builder(args):
    return NoOp.bind()
