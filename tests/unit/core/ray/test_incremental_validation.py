"""The rules for incremental upgrades, and for the annotations that steer a release."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from rayledger_core.builders import gateway
from rayledger_core.ray.validation import validate
from tests.support.building import edited, plain_cluster, plain_service, stored
from tests.support.gateways import backends, incremental

OPTIONS = "spec.upgradeStrategy.clusterUpgradeOptions"


def found(changes):
    return [(each.level, each.field) for each in validate(edited(plain_service(), changes))]


def annotated(**values):
    return {"metadata/annotations": {f"rayledger.io/{key.replace('_', '-')}": text for key, text in values.items()}}


@pytest.mark.parametrize(
    "changes",
    [
        incremental(),
        incremental(maxSurgePercent=None, stepSizePercent=100),
        incremental(gatewayClassName=None, gatewayRef={"name": "edge", "namespace": "infra", "port": 443}),
        incremental(httpRoute={"hostnames": ["*.example.com"], "pathPrefix": "/v1/chat"}),
        incremental(gatewayClassName=None) | annotated(gateway="infra/edge:https"),
        incremental() | annotated(gateway='{"httpRoute": {"hostnames": ["a.test"]}}'),
        annotated(auto_rollback="false", rollout_paused="true", abort="3", retry="12", promote="3:25"),
        annotated(drain_deadline="0s"),
    ],
)
def test_these_are_good(changes):
    assert found(changes) == []


@pytest.mark.parametrize(
    ("options", "field"),
    [
        ({"stepSizePercent": 0}, "stepSizePercent"),
        ({"maxSurgePercent": 0}, "maxSurgePercent"),
        ({"maxSurgePercent": 101}, "maxSurgePercent"),
        ({"stepSizePercent": 51}, "stepSizePercent"),
        ({"stepSizePercent": "25"}, "stepSizePercent"),
        ({"stepSizePercent": None}, "stepSizePercent"),
        ({"intervalSeconds": 0}, "intervalSeconds"),
        ({"gatewayClassName": ""}, "gatewayClassName"),
        ({"gatewayRef": {"namespace": "infra"}}, "gatewayRef.name"),
        ({"httpRoute": {"hostnames": ["a.test:80"]}}, "httpRoute.hostnames[0]"),
        ({"httpRoute": {"hostnames": [f"h{each}" for each in range(17)]}}, "httpRoute.hostnames"),
        ({"httpRoute": {"pathPrefix": "v1"}}, "httpRoute.pathPrefix"),
        ({"httpRoute": {"pathPrefix": "/a/../b"}}, "httpRoute.pathPrefix"),
    ],
)
def test_a_bad_option_is_named(options, field):
    assert found(incremental(**options)) == [("invalid", f"{OPTIONS}.{field}")]


def test_a_grpc_port_is_warned_of():
    ports = [{"name": "serve", "containerPort": 8000}, {"name": "serve-grpc", "containerPort": 9000}]
    changes = incremental() | {"spec/rayClusterConfig/headGroupSpec/template/spec/containers/0/ports": ports}
    assert found(changes) == [("warning", "spec.rayClusterConfig.headGroupSpec.template.spec.containers[0].ports")]


def test_it_needs_its_options_and_the_autoscaler():
    assert found({"spec/upgradeStrategy": {"type": "NewClusterWithIncrementalUpgrade"}}) == [
        ("invalid", "spec.rayClusterConfig.enableInTreeAutoscaling"),
        ("invalid", OPTIONS),
    ]


@pytest.mark.parametrize(
    ("key", "text", "level"),
    [
        ("auto-rollback", "off", "invalid"),
        ("rollout-paused", "yes", "invalid"),
        ("drain-deadline", "-1s", "invalid"),
        ("gateway", "a/b/c", "invalid"),
        ("gateway", "Edge", "invalid"),
        ("gateway", '{"gatewayRef": {"name": 3}}', "invalid"),
        ("abort", "true", "warning"),
        ("retry", "0", "warning"),
        ("promote", "3:101", "warning"),
        ("auto-rolback", "false", "warning"),
        ("gatway", "edge", "warning"),
    ],
)
def test_a_mistyped_annotation_is_named(key, text, level):
    [(found_level, field)] = found(incremental() | annotated(**{key: text}))
    assert found_level == level and field.startswith(f"metadata.annotations[rayledger.io/{key}]")


def test_annotations_that_have_no_effect_there_are_pointed_out():
    assert found(annotated(gateway="edge")) == [("warning", "metadata.annotations[rayledger.io/gateway]")]
    assert [each.level for each in validate(plain_cluster(annotated(abort="1")))] == ["warning"]


@settings(derandomize=True, max_examples=100, deadline=None)
@given(
    st.text('ab/:{}[]", 1') | st.sampled_from(["[]", "null", '{"gatewayRef": []}', '{"httpRoute": {"hostnames": 1}}'])
)
def test_any_gateway_annotation_is_refused_or_gives_a_route(text):
    service = stored(edited(plain_service(), incremental() | annotated(gateway=text)))
    [parent] = gateway.http_route(service, backends=backends(a=100))["spec"]["parentRefs"]
    assert any(each.blocks for each in validate(service)) or parent["name"] in text
