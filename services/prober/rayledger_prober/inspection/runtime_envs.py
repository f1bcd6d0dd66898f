"""Reads the runtime environments that failed, and those that are still being set up."""

import re
from typing import Any

from rayledger_core.kube import nested
from rayledger_prober.inspection.fields import Fields
from rayledger_prober.parsing import json_object
from rayledger_proto.base import Json
from rayledger_proto.inspections import RuntimeEnv

MAX_ENVS = 4
"""Of each state."""

_FIELDS = "conda container env_vars image_uri pip py_executable py_modules uv worker_process_setup_hook working_dir"
_STEP = re.compile(
    r"^.{0,100}? -- (?P<step>Creating|Successfully created|Failed to create) runtime env:? "
    r"(?P<env>\{.*?\})(?: with timeout|, (?:the )?context|\.$)",
    re.MULTILINE,
)


def read_runtime_envs(rows: list[Any], agent_logs: dict[str, str], fields: Fields) -> tuple[RuntimeEnv, ...]:
    """Ray lists an environment only once it is done, so the others are found in the agents' logs, given by address."""
    failed = {
        (_names(nested.mapping(row, "runtime_env")), nested.string(row, "error")[-200:]): row
        for row in sorted(rows, key=lambda row: nested.string(row, "node_id"))
        if nested.at(row, "success") is False
    }
    creating = sorted({(ip, _names(env)) for ip, log in agent_logs.items() for env in _being_created(log)})
    return (
        *(
            RuntimeEnv(
                state="failed", fields=names, error=fields.error(nested.string(row, "error")), **fields.place_of(row)
            )
            for (names, _), row in sorted(failed.items())[:MAX_ENVS]
        ),
        *(RuntimeEnv(state="creating", fields=names, **fields.place(ip)) for ip, names in creating[:MAX_ENVS]),
    )


def _names(env: Json) -> tuple[str, ...]:
    return tuple(name for name in _FIELDS.split() if env.get(name))


def _being_created(log: str) -> list[Json]:
    last_steps = {found["env"]: found["step"] for found in _STEP.finditer(log)}
    return [json_object(env) or {} for env, step in last_steps.items() if step == "Creating"]
