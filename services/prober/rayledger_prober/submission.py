"""Sends a Serve config at most once, and only after checking that it is still needed."""

import asyncio
import base64
import re

from rayledger_core.kube import nested
from rayledger_core.ray import labels, names, serve_config
from rayledger_core.ray.keyed_digests import KEYED
from rayledger_prober.action_queue import HEAD_CHANGED, ActionResult, QueuedAction
from rayledger_prober.dashboard import DashboardClient, HeadReplaced
from rayledger_prober.parsing import json_object
from rayledger_prober.preconditions import reason_not_to_send
from rayledger_prober.resizing import resized
from rayledger_prober.transport import NoAnswer
from rayledger_proto.actions import SubmitServeConfig
from rayledger_proto.base import Json
from rayledger_proto.decisions import Outcome
from rayledger_runtime.kube import ApiError, Reply

# As pydantic 2 and pydantic 1 put it.
_INVALID_CONFIG = re.compile(rb"validation errors? for ServeDeploySchema\b|ValidationError\(model='ServeDeploySchema'")


class NotSent(Exception):
    def __init__(self, result: ActionResult) -> None:
        self.result = result


async def submit(head: DashboardClient, queued: QueuedAction) -> None:
    """Sets `queued.result`, and keeps it accurate at every point where this can be cancelled."""
    assert isinstance(queued.action, SubmitServeConfig)
    try:
        _abort_if(queued.reason_to_drop(head.context.view))
        action, config = await _read_kubernetes(head, queued.action)
        config = await _read_ray(head, action, config)
        _abort_if(queued.reason_to_drop(head.context.view))
    except NotSent as refusal:
        queued.result = refusal.result
    except HeadReplaced:
        queued.result = HEAD_CHANGED
    except ApiError as error:
        queued.result = ActionResult("failed", f"nothing was sent: {head.masker.short(str(error), 300)}")
    else:
        queued.result = ActionResult("unknown", "the head went away before it answered")
        queued.result = await _send(head, config | {"config_id": action.config_id})


def _abort_if(result: ActionResult | None) -> None:
    if result:
        raise NotSent(result)


async def _read_kubernetes(head: DashboardClient, action: SubmitServeConfig) -> tuple[SubmitServeConfig, Json]:
    """Returns the action with its plain config id, which the Secret and Ray use, and the config itself."""
    namespace, secret_name = action.cluster.namespace, names.serve_config_secret(action.cluster.name)
    cluster, pod, secret = await asyncio.gather(
        head.kube.get("RayCluster", namespace, action.cluster.name),
        head.kube.get("Pod", namespace, action.head.name),
        head.kube.get("Secret", namespace, secret_name),
    )
    if not _is_live(cluster, action.cluster.uid):
        raise NotSent(ActionResult("stale", "the cluster is gone or being deleted"))
    intent = nested.mapping(json_object(nested.annotation(cluster or {}, labels.SERVE_RECORD)), "intent")
    plain = nested.string(intent, "config_id")
    if intent.get("attempt") != action.attempt or not (plain == action.config_id or KEYED.fullmatch(action.config_id)):
        raise NotSent(ActionResult("stale", "the cluster records another intent"))
    if not (_is_live(pod, action.head.uid) and head.target.is_run_by(pod)):
        raise NotSent(HEAD_CHANGED)
    head.config_ids.sending(action.attempt, action.config_id, cluster or {})
    action = action.model_copy(update={"config_id": plain})
    config = _config_in(secret, secret_name, action)
    head.masker.learn(config)
    head.masker.add(plain)
    return action, config


def _is_live(obj: Json | None, uid: str) -> bool:
    return nested.string(obj, "metadata", "uid") == uid and not nested.at(obj, "metadata", "deletionTimestamp")


def _config_in(secret: Json | None, name: str, action: SubmitServeConfig) -> Json:
    owners = [nested.string(owner, "uid") for owner in nested.sequence(secret, "metadata", "ownerReferences")]
    if secret is None:
        problem = "does not exist"
    elif action.cluster.uid not in owners:
        problem = "does not belong to the cluster"
    elif config := json_object(base64.b64decode(nested.string(secret, "data", action.config_id))):
        return config
    else:
        problem = "does not hold this config"
    raise NotSent(ActionResult("failed", f"nothing was sent: the Secret {name} {problem}"))


async def _read_ray(head: DashboardClient, action: SubmitServeConfig, config: Json) -> Json:
    """Returns the config as it is to be sent."""
    reading = await head.read()
    if reading.probe.incarnation not in ("", action.incarnation):
        raise NotSent(HEAD_CHANGED)
    if reading.probe.serve is None:
        why = reading.probe.message
        raise NotSent(ActionResult("failed", f"nothing was sent, since Serve's state is unknown: {why}"))
    config = resized(config, action, reading.details, reading.probe.ray_version)
    _abort_if(reason_not_to_send(action, config, reading.details))
    return config


async def _send(head: DashboardClient, config: Json) -> ActionResult:
    try:
        return await _result_of(await head.submit(config), head)
    except NoAnswer as error:
        return ActionResult("unknown" if error.delivered else "failed", str(error))


def config_is_invalid(reply: Reply) -> bool:
    """A 400 alone may be worth a retry: a proxy can return it, and Ray does for an exception in Serve's controller."""
    return reply.status in (400, 422) and _INVALID_CONFIG.search(reply.body) is not None


async def _result_of(reply: Reply, head: DashboardClient) -> ActionResult:
    if 200 <= reply.status < 300:
        return ActionResult("done")
    text = reply.body.decode(errors="replace")
    masker = head.masker
    if config_is_invalid(reply):
        reason = await head.mask_line(lambda: serve_config.explain_rejection(masker.whole(text), masker.known))
        return ActionResult("rejected", reason)
    # Ray answers 501 if Serve is not installed. Any other 5xx may have come after the controller took the config.
    outcome: Outcome = "failed" if reply.status < 500 or reply.status == 501 else "unknown"
    error = await head.mask_line(lambda: serve_config.explain_error(masker.whole(text), masker.known))
    return ActionResult(outcome, f"Ray answered {reply.status}{f': {error}' if error else ''}")
