"""The hand-written RBAC files grant what the table of kinds says that rayledger uses."""

import pytest
import yaml

from rayledger_core.ray.kinds import KINDS, RAY_KINDS, WATCHED_KINDS
from rayledger_runtime import rights
from tests.support.chart import of_kind, render
from tests.support.programs import CHECKOUT


def granted(roles):
    """Each right as (verb, API group, resource)."""
    rules = [rule for role in roles for rule in role["rules"]]
    return {
        (verb, group, resource)
        for rule in rules
        for verb in rule["verbs"]
        for group in rule["apiGroups"]
        for resource in rule["resources"]
    }


def rights_to(kinds, *verbs, subresource=""):
    suffix = f"/{subresource}" if subresource else ""
    return {(verb, kind.group, kind.plural + suffix) for kind in kinds for verb in verbs}


@pytest.fixture(scope="module")
def chart():
    return render(mode="manage")


def bound_to(objects, component):
    roles = {(role["kind"], role["metadata"]["name"]): role for role in of_kind(objects, "Role", "ClusterRole")}
    return granted(
        roles[binding["roleRef"]["kind"], binding["roleRef"]["name"]]
        for binding in of_kind(objects, "RoleBinding", "ClusterRoleBinding")
        if binding["subjects"][0]["name"] == f"rayledger-{component}"
    )


def test_the_charts_watcher_may_list_and_watch_exactly_the_watched_kinds(chart):
    listing = {right for right in bound_to(chart, "watcher") if right[0] != "get"}
    assert listing == rights_to(WATCHED_KINDS.values(), "list", "watch")


def test_the_charts_watcher_may_watch_the_crd_of_every_ray_kind_but_the_add_ons(chart):
    rules = (rule for role in of_kind(chart, "ClusterRole") for rule in role["rules"])
    [rule] = [rule for rule in rules if rule["resources"] == ["customresourcedefinitions"] and "watch" in rule["verbs"]]
    assert set(rule["resourceNames"]) == {kind.resource for kind in RAY_KINDS.values() if not kind.add_on}


def test_the_charts_prober_may_get_every_ray_kind(chart):
    assert rights_to(RAY_KINDS.values(), "get") <= bound_to(chart, "prober")


def test_the_charts_reconciler_has_exactly_the_verbs_of_the_table(chart):
    wanted = {right for kind in KINDS.values() for right in rights_to([kind], *kind.manage_verbs)}
    wanted |= rights_to(RAY_KINDS.values(), "patch", subresource="status")
    wanted |= rights_to(RAY_KINDS.values(), "update", subresource="finalizers")
    # It grants these to Ray's autoscaler, and so must have them itself.
    wanted |= {("watch", "", "pods"), ("patch", "", "pods/resize")}
    for_leadership = ("leases", "namespaces")
    assert {right for right in bound_to(chart, "reconciler") if right[2] not in for_leadership} == wanted


def test_the_chart_grants_every_right_that_is_checked_at_the_start(chart):
    for component, rules in (("watcher", rights.WATCHING), ("reconciler", rights.MANAGING)):
        for rule in rules:
            assert rights_to([KINDS[rule.kind]], rule.verb, subresource=rule.subresource) <= bound_to(chart, component)


def test_the_example_role_may_list_and_watch_exactly_the_namespaced_watched_kinds():
    objects = yaml.safe_load_all((CHECKOUT / "examples/observe-rbac.yaml").read_text())
    roles = [role for role in of_kind(objects, "Role") if role["metadata"]["name"] == "rayledger-observe"]
    namespaced = [kind for kind in WATCHED_KINDS.values() if kind.namespaced]
    assert {right for right in granted(roles) if right[0] != "get"} == rights_to(namespaced, "list", "watch")
    assert rights_to(RAY_KINDS.values(), "get") <= granted(roles)
