"""What users do with releases. Each story ends when its user has nothing left to do."""

import math

from rayledger_core.ray import labels
from rayledger_core.state.revisions import ROLLBACK_WINDOW
from tests.simulation.processes import NAMES
from tests.simulation.releases.scenario import CANARY, IN_PLACE, NEW_CLUSTER

STORIES = {}
"""By name, each as the way in which it releases and its steps."""
EVERY_WAY = IN_PLACE, NEW_CLUSTER, CANARY


def story(*ways):
    def add(steps):
        STORIES.update({f"{way}: {steps.__name__.replace('_', ' ')}": (way, steps) for way in ways})
        return steps

    return add


@story(*EVERY_WAY)
def good(service):
    service.serve(step=50, errors=0.02, streams=service.way != IN_PLACE)
    service.release()


@story(*EVERY_WAY)
def idle(service):
    service.serve(rate=0)
    service.release()


@story(NEW_CLUSTER, CANARY)
def kept_alive(service):
    service.serve(step=50, kept_alive=True)
    service.release()


@story(NEW_CLUSTER)
def streams_outlast_the_deadline(service):
    service.serve(streams=True)
    service.annotate(labels.DRAIN_DEADLINE, "5s")
    service.check.drain_deadline, service.may_lose_requests = 5, True
    service.annotate(labels.AUTO_ROLLBACK, "false")
    service.release()


@story(*EVERY_WAY)
def cannot_start(service):
    service.serve()
    service.release("start")


@story(IN_PLACE)
def cannot_be_imported(service):
    service.serve()
    service.release("import")


@story(*EVERY_WAY)
def answers_500(service):
    """The old cluster is still there when the new one fails."""
    service.serve(errors=0.02, deletion_delay=60)
    service.release("error")


@story(*EVERY_WAY)
def hangs(service):
    service.serve()
    service.release("hang", in_image=service.way == NEW_CLUSTER)


@story(*EVERY_WAY)
def loses_its_replicas(service):
    service.serve(rate=0 if service.way == IN_PLACE else 8)
    service.release("crash")


@story(NEW_CLUSTER, CANARY)
def fails_once_the_old_cluster_is_gone(service):
    service.serve(step=50)
    service.release("late")
    service.until(lambda: not service.api.get("RayCluster", service.old))
    service.world.inject("late faults", math.inf)


@story(*EVERY_WAY)
def paused(service):
    service.serve(step=50)
    if service.way == CANARY:
        service.release()
        service.until("stepping")
        service.annotate(labels.ROLLOUT_PAUSED, "true")
        service.world.run(10)
    else:
        service.annotate(labels.ROLLOUT_PAUSED, "true")
        service.release()
    before = service.check.shares(), set(service.check.revisions)
    service.world.run(60)
    after = service.check.shares(), set(service.check.revisions)
    service.world.invariants.require(before == after, "a pause holds", f"{before} became {after}")
    service.annotate(labels.ROLLOUT_PAUSED, None)


@story(CANARY)
def promoted(service):
    service.serve()
    service.apply({"upgradeStrategy": {"clusterUpgradeOptions": {"intervalSeconds": 3600}}}, "an hour for each step")
    service.release()
    service.until("stepping")
    service.annotate(labels.PROMOTE, service.latest["number"])


def _abort(service):
    good_one = service.must_serve
    service.release()
    service.until("stepping" if service.way == CANARY else "deploying")
    service.check.aborted.add(service.latest["number"])
    service.annotate(labels.ABORT, service.latest["number"])
    service.must_serve, service.rollbacks = good_one, service.rollbacks + 1


@story(*EVERY_WAY)
def aborted(service):
    service.serve()
    _abort(service)


@story(*EVERY_WAY)
def aborted_and_retried(service):
    service.serve(step=50)
    _abort(service)
    service.until("rolled back")
    service.annotate(labels.RETRY, service.latest["number"])
    service.must_serve = service.manifest["spec"]


@story(IN_PLACE, NEW_CLUSTER)
def retried_and_fails_again(service):
    service.serve()
    service.release("start")
    service.until("rolled back")
    number = service.latest["number"]
    service.annotate(labels.RETRY, number)
    service.rollbacks += 1
    service.until(lambda: service.latest["number"] > number)


@story(*EVERY_WAY)
def reverted_midway(service):
    service.serve()
    first = service.manifest["spec"]
    service.release()
    service.until("stepping" if service.way == CANARY else "deploying")
    service.apply(first, "revert the spec")
    service.must_serve = first


@story(*EVERY_WAY)
def reverted_after_its_rollback(service):
    service.serve()
    first = service.manifest["spec"]
    service.release("error")
    service.until("rolled back")
    service.apply(first, "revert the spec")


@story(*EVERY_WAY)
def third_spec_midway(service):
    service.serve(step=50)
    service.release()
    service.until("stepping" if service.way == CANARY else "deploying")
    service.release()


@story(*EVERY_WAY)
def fixed_during_its_rollback(service):
    service.serve(step=50)
    service.release("error")
    service.until(lambda: "failure" in service.latest)
    service.release()


@story(*EVERY_WAY)
def replaced_with_kubectl(service):
    service.serve()
    service.release("error")
    service.replace()
    service.until(lambda: "failure" in service.latest)
    service.replace()
    service.until("rolled back")
    service.replace()


@story(IN_PLACE, NEW_CLUSTER)
def fails_while_rayledger_is_away(service):
    service.serve()
    service.release("error")
    service.until("analyzing")
    service.world.crash(*NAMES, seconds=ROLLBACK_WINDOW.total_seconds() + 30)


@story(IN_PLACE)
def two_bad_edits_in_a_row(service):
    """The second fails before anything is known of the first, which therefore comes back."""
    service.serve()
    service.release("hang")
    service.until("analyzing")
    service.release("import")
    service.rollbacks = 1
    service.until(lambda: service.latest["number"] == 3 and service.latest["rollback_to"] == 1)
