"""The table of kinds agrees with the other tables that a new kind has to be added to."""

import pytest

from rayledger_core.builders.children import PRUNED_KINDS, cluster_children, prerequisites
from rayledger_core.planners import PLANNERS
from rayledger_core.ray import labels
from rayledger_core.ray.kinds import CHILD_KINDS, KINDS, RAY_KINDS, VOLCANO_POD_GROUP, kind_of, kinds_spelled
from rayledger_core.ray.validation.schema import SCHEMAS
from rayledger_query.lookup import parse_kind_and_name
from rayledger_runtime.errors import UserError
from tests.support.building import HEAD, POLICY, plain_cluster


def test_every_ray_kind_has_a_schema_and_a_planner():
    assert set(RAY_KINDS) == set(SCHEMAS) == set(PLANNERS)


def test_a_ray_kind_comes_before_the_kind_that_it_creates():
    order = list(RAY_KINDS)
    assert all(order.index(kind.name) < order.index(kind.creates) for kind in RAY_KINDS.values() if kind.creates)


def test_kinds_that_share_a_spelling_are_told_apart_by_their_group():
    for kind in KINDS.values():
        assert kind_of(kind.type_meta) == kind.name
        assert kinds_spelled(kind.name) == kinds_spelled(kind.resource) == [kind.name]
        assert "." in kind.name or all(kinds_spelled(word) == [kind.name] for word in kind.spellings)
    assert len(kinds_spelled("podgroup")) == 2


def test_the_table_gives_each_child_of_a_cluster_the_verbs_that_its_row_needs():
    cluster = plain_cluster({f"{HEAD}/enableIngress": True, "spec/enableInTreeAutoscaling": True})
    cluster["metadata"]["annotations"] = {labels.DISRUPTION_BUDGET: "1"}
    created = {obj["kind"] for obj in prerequisites(cluster, POLICY)}
    updated = {obj["kind"] for obj in cluster_children(cluster, POLICY)}
    assert created == {"Secret", "ServiceAccount", "Role", "RoleBinding"} and updated == {"Service", *PRUNED_KINDS}
    for kind in created:
        assert {"get", "create"} <= set(CHILD_KINDS[kind].manage_verbs)
    for kind in updated:
        assert CHILD_KINDS[kind].watched and {"get", "create", "update", "delete"} <= set(
            CHILD_KINDS[kind].manage_verbs
        )


def test_a_command_takes_a_pod_group_only_with_its_group():
    assert parse_kind_and_name(["pg.scheduling.volcano/a"]) == (VOLCANO_POD_GROUP, "a")
    with pytest.raises(UserError, match="several kinds are called podgroup"):
        parse_kind_and_name(["podgroup", "a"])
