"""What makes an object invalid, as opposed to valid and unwise."""

from rayledger_core.kube import yamltext
from rayledger_core.lint.findings import Findings, LintFinding
from rayledger_core.lint.manifest import CLUSTER_FIELDS, CheckedManifest
from rayledger_core.ray import serve_config, specs
from rayledger_core.ray.validation import validate
from rayledger_proto.base import Json

KINDS = tuple(CLUSTER_FIELDS)
_CODES = {"invalid": "invalid-spec", "warning": "spec-warning", "unsupported": "unsupported"}


def type_fields(obj: Json) -> Findings:
    if obj.get("apiVersion") == "ray.io/v1alpha1":
        yield LintFinding("old-api-version", "apiVersion", "is deprecated, and lacks the newer fields")
    elif obj.get("apiVersion") != "ray.io/v1":
        yield LintFinding("invalid-spec", "apiVersion", "must be ray.io/v1")
    if obj.get("kind") not in KINDS:
        yield LintFinding("invalid-spec", "kind", f"must be one of {', '.join(KINDS)}")


def check(subject: CheckedManifest) -> Findings:
    if subject.job_field:
        yield from _job_cluster(subject)
        yield from _runtime_env(subject)
        return
    problems = validate(subject.obj)
    yield from (LintFinding(_CODES[problem.level], problem.field, problem.message) for problem in problems)
    has_spec = bool(specs.mapping(subject.obj, "spec"))
    if subject.kind == "RayService" and has_spec and all(each.field != serve_config.FIELD for each in problems):
        yield from _serve_config(subject)
        yield from _routes(subject)


def _serve_config(subject: CheckedManifest) -> Findings:
    try:
        serve_config.parse(specs.at(subject.obj, "spec", "serveConfigV2"))
    except serve_config.ServeConfigError as error:
        unparsable = isinstance(error.__cause__, yamltext.YamlError)
        yield LintFinding("invalid-serve-config", error.field, error.problem, inside=unparsable)


def _routes(subject: CheckedManifest) -> Findings:
    taken: set[str] = set()
    for app, field in subject.applications():
        route = specs.string(app, "route_prefix")
        if route in taken:
            yield LintFinding("invalid-serve-config", f"{field}.route_prefix", "is also that of an earlier application")
        elif route and route != "/" and (not route.startswith("/") or route.endswith("/")):
            yield LintFinding("invalid-serve-config", f"{field}.route_prefix", "must begin with / and not end with one")
        if route:
            taken.add(route)


def _job_cluster(subject: CheckedManifest) -> Findings:
    spec = subject.job.get("rayClusterSpec")
    if spec is None:
        if not specs.string(subject.job, "clusterSelector", "ray.io/cluster"):
            yield LintFinding(
                "invalid-spec", subject.cluster_field, "is required, unless clusterSelector names a cluster"
            )
        return
    cluster = {"kind": "RayCluster", "metadata": subject.obj.get("metadata"), "spec": spec}
    for problem in validate(cluster):
        field = subject.cluster_field + problem.field[4:] if problem.field.startswith("spec") else problem.field
        yield LintFinding(_CODES[problem.level], field, problem.message)


def _runtime_env(subject: CheckedManifest) -> Findings:
    text, field = subject.job.get("runtimeEnvYAML"), f"{subject.job_field}.runtimeEnvYAML"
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
    for name, value in specs.mapping(environment, "env_vars").items():
        if not isinstance(value, str):
            yield LintFinding("invalid-spec", f"{field}.env_vars[{name}]", "must be a string; put it in quotes")
