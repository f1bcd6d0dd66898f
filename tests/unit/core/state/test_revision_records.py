"""Anyone who may edit a RayService can write its record of revisions, and other programs copy it."""

import json

import pytest

from rayledger_core.masking import mask
from rayledger_core.masking.outlines import outline
from rayledger_core.masking.output import rewrite_output
from rayledger_core.ray import labels
from rayledger_core.state import View
from rayledger_core.state.revisions import Revisions, wanted_apps
from tests.support.ledger import Story, observed, ref

DIGEST, OUTPUT, NOW = "0123456789abcdef", "cannot log in as alice", "2026-01-01T00:00:00Z"
CHAT = ref("RayService", "chat")


def annotations(**fields):
    cluster = {"base": DIGEST, "groups": [], "soft": DIGEST, "replicas": {}, "annotations": {}}
    failure = {"reason": "BuildFailed", "at": NOW, "error": f"RuntimeError: {OUTPUT}"}
    revision = {"number": 2, "generation": 2, "cluster": cluster, "config_id": DIGEST, "apps": ["a"], "slot": 1}
    items = [revision | {"started_at": NOW, "failure": failure} | fields]
    return {labels.REVISIONS: json.dumps({"uid": CHAT.uid, "items": items})}


def service(**fields):
    seen = observed(CHAT, "added")
    body = seen.body | {"metadata": seen.body["metadata"] | {"annotations": annotations(**fields)}}
    view = View()
    for each in Story(seen.model_copy(update={"body": body})).events:
        view.apply(each)
    return view.objects.get(CHAT.uid)


def test_a_sound_record_is_read():
    assert Revisions.on(service()).latest.number == 2


@pytest.mark.parametrize(
    "fields",
    [
        {"started_at": "0001-01-01T00:00:00+14:00"},
        {"serving_at": "9999-12-31T23:59:59Z"},
        {"failure": {"reason": "Aborted", "at": "0001-01-01T00:00:00Z"}},
        {"requests": {"total": 1, "failed": 10**400}},
        {"failure": {"reason": "RequestsFail", "at": NOW, "usual": {"total": 1, "failed": 10**400}}},
    ],
    ids=["before-any-utc-time", "the-last-second", "the-first-second", "a-huge-count", "a-huge-usual-count"],
)
def test_a_record_whose_figures_would_overflow_counts_as_none(fields):
    """The view and the timelines of all objects read it, so an error would not stay with its own."""
    forged = service(**fields)
    assert Revisions.on(forged).items == ()
    assert wanted_apps(forged) is None


def test_a_deployment_tools_copy_of_the_record_is_masked():
    copy = {"kind": "RayService", "metadata": {"annotations": annotations()}, "spec": {}}
    obj = {"kind": "RayService", "metadata": {"annotations": {"kapp.k14s.io/original": json.dumps(copy)}}}
    masked = json.dumps(mask(obj, b"key", everything=True))
    assert (DIGEST in masked, OUTPUT in masked) == (False, False)


def test_rays_error_is_log_data_on_an_ingress_that_kuberay_copied_the_record_to():
    ingress = {"kind": "Ingress", "metadata": {"annotations": annotations()}}
    outlined = json.dumps(rewrite_output("Ingress", ingress, outline))
    assert ("RuntimeError" in outlined, OUTPUT in outlined) == (True, False)
