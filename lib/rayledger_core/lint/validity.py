"""Rules that make an object invalid. The other rules find valid settings that are likely mistakes."""

from rayledger_core.kube import nested, yamltext
from rayledger_core.lint.findings import Findings, LintFinding
from rayledger_core.lint.manifest import CheckedManifest
from rayledger_core.ray import serve_config
from rayledger_core.ray.kinds import RAY_KINDS
from rayledger_core.ray.validation import validate
from rayledger_proto.base import Json

_CODES = {"invalid": "invalid-spec", "warning": "spec-warning", "unsupported": "unsupported"}


def type_fields(obj: Json) -> Findings:
    if obj.get("apiVersion") == "ray.io/v1alpha1":
        yield LintFinding("old-api-version", "apiVersion", "is deprecated, and lacks the newer fields")
    elif obj.get("apiVersion") != "ray.io/v1":
        yield LintFinding("invalid-spec", "apiVersion", "must be ray.io/v1")
    if nested.string(obj, "kind") not in RAY_KINDS:
        yield LintFinding("invalid-spec", "kind", f"must be one of {', '.join(RAY_KINDS)}")


def check(manifest: CheckedManifest) -> Findings:
    if manifest.kind == "RayJob":
        yield from _job_cluster(manifest)
        yield from _runtime_env(manifest)
        return
    problems = validate(manifest.body)
    yield from (LintFinding(_CODES[problem.level], problem.field, problem.message) for problem in problems)
    if manifest.job_field and all(each.field != f"{manifest.job_field}.runtimeEnvYAML" for each in problems):
        yield from _runtime_env(manifest)
    has_spec = bool(nested.mapping(manifest.body, "spec"))
    if manifest.kind == "RayService" and has_spec and all(each.field != serve_config.FIELD for each in problems):
        yield from _serve_config(manifest)
        yield from _routes(manifest)


def _serve_config(manifest: CheckedManifest) -> Findings:
    try:
        serve_config.parse(nested.at(manifest.body, "spec", "serveConfigV2"))
    except serve_config.ServeConfigError as error:
        unparsable = isinstance(error.__cause__, yamltext.YamlError)
        yield LintFinding("invalid-serve-config", error.field, error.problem, inside=unparsable)


def _routes(manifest: CheckedManifest) -> Findings:
    taken: set[str] = set()
    for app, field in manifest.applications():
        route = nested.string(app, "route_prefix")
        if route in taken:
            yield LintFinding("invalid-serve-config", f"{field}.route_prefix", "is also that of an earlier application")
        elif route and route != "/" and (not route.startswith("/") or route.endswith("/")):
            yield LintFinding("invalid-serve-config", f"{field}.route_prefix", "must begin with / and not end with one")
        if route:
            taken.add(route)


def _job_cluster(manifest: CheckedManifest) -> Findings:
    spec = manifest.job_spec.get("rayClusterSpec")
    if spec is None:
        if not manifest.job_spec.selected_cluster:
            yield LintFinding(
                "invalid-spec", manifest.cluster_field, "is required, unless clusterSelector names a cluster"
            )
        return
    cluster = {"kind": "RayCluster", "metadata": manifest.body.get("metadata"), "spec": spec}
    for problem in validate(cluster):
        field = manifest.cluster_field + problem.field[4:] if problem.field.startswith("spec") else problem.field
        yield LintFinding(_CODES[problem.level], field, problem.message)


def _runtime_env(manifest: CheckedManifest) -> Findings:
    text, field = manifest.job_spec.get("runtimeEnvYAML"), f"{manifest.job_field}.runtimeEnvYAML"
    if not isinstance(text, str | None):
        yield LintFinding("invalid-spec", field, "must be YAML text; write `runtimeEnvYAML: |`")
        return
    try:
        environment = yamltext.load(text or "")
    except yamltext.YamlError as error:
        yield LintFinding("invalid-spec", field, str(error), inside=True)
        return
    if not isinstance(environment, dict | None):
        yield LintFinding("invalid-spec", field, "must be a mapping")
    for name, value in nested.mapping(environment, "env_vars").items():
        if not isinstance(value, str):
            yield LintFinding("invalid-spec", f"{field}.env_vars[{name}]", "must be a string; put it in quotes")
