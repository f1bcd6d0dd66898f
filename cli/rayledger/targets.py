"""Turns KIND/NAME and the flags beside it into what a query looks for."""

from contextlib import suppress
from functools import partial

from rayledger import options
from rayledger_query.lookup import ObjectSelector, parse_kind_and_name
from rayledger_runtime.errors import UserError
from rayledger_runtime.kubeconfig import Kubeconfig


def parse_target(
    words: list[str], namespace: str | None, all_namespaces: bool, context: str | None, uid: str | None = None
) -> ObjectSelector:
    default = None if all_namespaces else partial(default_namespace, context)
    return ObjectSelector(*parse_kind_and_name(words), options.namespaces(namespace, all_namespaces), uid, default)


def default_namespace(context: str | None) -> str | None:
    """The namespace that the kubeconfig's context names. No cluster is contacted."""
    if context:
        return Kubeconfig.from_environment().context(context).namespace or "default"
    with suppress(UserError):
        kubeconfig = Kubeconfig.from_environment()
        return kubeconfig.context(kubeconfig.current_context).namespace or "default"
    return None
