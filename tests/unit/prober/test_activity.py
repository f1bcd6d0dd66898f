"""What counts as work in a head's answers, and what counts as no answer."""

import asyncio

import orjson
import pytest

from rayledger_prober.activity.reading import read_activity
from rayledger_prober.transport import NoAnswer

CONTROLLER = {"class_name": "ServeController", "ray_namespace": "serve"}
NO_APPS = {"applications": {}, "controller_info": {"actor_id": "1"}}
OWN_JOB = {"type": "SUBMISSION", "submission_id": "rayledger-close-connections-a", "status": "RUNNING"}
ACTIVE, INACTIVE = {"is_active": "ACTIVE"}, {"is_active": "INACTIVE"}


def actors(*rows, **counts):
    counted = dict.fromkeys(("total", "num_after_truncation", "num_filtered"), len(rows)) | counts
    return {"data": {"result": {"result": list(rows), **counted}}}


class Head:
    """A stand-in that answers by the last word of the route."""

    def __init__(self, replies):
        self._replies = {"actors": actors(), "component_activities": {"driver": INACTIVE}, "jobs": []} | replies

    async def get_json(self, path):
        return self._replies[path.partition("?")[0].strip("/").rpartition("/")[2]]

    async def get_body(self, path, _limit):
        return orjson.dumps(await self.get_json(path))


def read(**replies):
    return asyncio.run(read_activity(Head(replies)))


@pytest.mark.parametrize(
    ("replies", "work"),
    [
        ({}, ()),
        ({"actors": actors(CONTROLLER), "applications": NO_APPS}, ()),
        ({"actors": actors(CONTROLLER), "applications": {"applications": {"a": {}}}}, ("serve",)),
        ({"actors": actors(CONTROLLER | {"class_name": "Mine"})}, ("actor",)),
        ({"actors": actors({"class_name": "_StatsActor", "ray_namespace": "_dataset_stats_actor"})}, ()),
        ({"actors": actors("odd")}, ("actor",)),
        ({"jobs": [{"type": "SUBMISSION", "status": "PENDING"}]}, ("job",)),
        ({"jobs": [{"type": "SUBMISSION", "status": "A_LATER_RAY'S"}]}, ("job",)),
        ({"jobs": [{"type": "DRIVER", "status": "RUNNING"}]}, ("driver",)),
        ({"jobs": [{"type": "SUBMISSION", "status": "FAILED"}]}, ()),
        ({"component_activities": {"driver": ACTIVE}}, ("driver",)),
        ({"component_activities": {"driver": ACTIVE}, "jobs": [OWN_JOB]}, ()),
        ({"component_activities": {"driver": INACTIVE, "notebook": ACTIVE}}, ("hook",)),
    ],
)
def test_work(replies, work):
    assert read(**replies).work == work


@pytest.mark.parametrize(
    "replies",
    [
        {"actors": {}},
        {"actors": actors(total=20_000)},
        {"actors": actors(num_filtered=1)},
        {"actors": actors(CONTROLLER), "applications": {}},
        {"actors": actors(CONTROLLER), "applications": NO_APPS | {"controller_info": {}}},
        {"jobs": {"error": "busy"}},
        {"component_activities": {}},
        {"component_activities": {"driver": {"is_active": "ERROR"}}},
        {"component_activities": {"driver": INACTIVE, "notebook": {"is_active": "ERROR"}}},
    ],
)
def test_a_partial_answer_is_none(replies):
    with pytest.raises(NoAnswer):
        read(**replies)


def test_a_job_whose_record_was_deleted_is_still_noticed():
    assert read(component_activities={"driver": INACTIVE | {"last_activity_at": 5.0}}).shows_work_since(read())
    assert not read().shows_work_since(read())
