"""Healthy services, under traffic that could be mistaken for trouble."""

import itertools
import time
from concurrent.futures import ThreadPoolExecutor

from tests.corpus.labels import ordinary
from tests.corpus.shop import assert_all_answered, failures, open_shop, shop_config, steady_traffic
from tests.corpus.workloads import service


def in_turn(scene, *paths, **options):
    turns = itertools.cycle(paths)
    return lambda: scene.call(next(turns), **options).status


@ordinary("One request in fifty raises, as it always has.")
def usual_errors(scene):
    open_shop(scene, version="2.61.0")
    traffic = scene.traffic(rate=5, send=in_turn(scene, *["/"] * 9, "/?unpriced", *["/"] * 40, timeout=30))
    scene.wait(lambda: traffic.counts()[500] >= 9)
    assert set(traffic.counts()) == {200, 500}
    scene.verdict(after=10)


@ordinary("A crawler arrives, and from then on most requests get 404, 401 or 422.")
def many_client_errors(scene):
    open_shop(scene, version="2.9.3")
    traffic = steady_traffic(scene, rate=1, timeout=30)
    crawler = scene.traffic(rate=4, send=in_turn(scene, *(f"/?status={code}" for code in (404, 401, 422)), timeout=30))
    scene.wait(lambda: crawler.counts()[404] >= 70)
    assert set(crawler.counts()) == {404, 401, 422} and not failures(traffic)
    scene.verdict(after=10)


@ordinary("The only callers read streams of 80 seconds, which overlap. None ends in the first minute.")
def long_streams(scene):
    open_shop(scene, service(shop_config(deployment={"max_ongoing_requests": 100}), version="2.61.0"))
    traffic = scene.traffic(rate=0.3, send=lambda: len(scene.call("/?stream=80", timeout=30).text.split()))
    scene.wait(lambda: traffic.counts()[80] >= 5)
    assert set(traffic.counts()) == {80}
    scene.verdict(after=10)


@ordinary("Every request takes 25 seconds, and its caller waits for it.")
def slow_requests(scene):
    open_shop(scene, version="2.9.3")
    traffic = scene.traffic("/?take=25", rate=0.5, timeout=60)
    scene.wait(lambda: traffic.counts()[200] >= 25)
    assert_all_answered(traffic)
    scene.verdict(after=10)


@ordinary("Bursts of forty requests queue for some seconds before one replica, and all are answered.")
def bursts_that_queue(scene):
    open_shop(scene)
    traffic = steady_traffic(scene, seconds=10, rate=1, timeout=60)
    for _ in range(3):
        began = time.monotonic()
        with ThreadPoolExecutor(40) as callers:
            assert set(callers.map(lambda _: scene.call("/?take=1.5", timeout=60).status, range(40))) == {200}
        assert time.monotonic() - began > 6
        time.sleep(10)
    assert_all_answered(traffic)
    scene.verdict(after=10)


@ordinary("One caller in ten goes away before its answer has come.")
def callers_that_leave(scene):
    open_shop(scene)
    traffic = scene.traffic(rate=3, timeout=30)
    impatient = scene.traffic("/?take=3", rate=0.33, timeout=0.5)
    scene.wait(lambda: impatient.counts()["timeout"] >= 22)
    assert_all_answered(traffic)
    scene.verdict(after=10)


@ordinary("The callers go home. The grader runs the clock on for six hours after the recording.", idle_hours=6)
def traffic_stops(scene):
    open_shop(scene, version="2.9.3")
    traffic = steady_traffic(scene, seconds=25, timeout=30)
    traffic.stop()
    assert_all_answered(traffic)
    scene.verdict(after=50)


@ordinary("Nobody calls the service. The grader runs the clock on for a day after the recording.", idle_hours=24)
def idle_service(scene):
    open_shop(scene, version="2.9.3")
    scene.verdict(after=60)
    assert scene.call().status == 200
