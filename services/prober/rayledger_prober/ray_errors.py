"""Tells whether an error from Ray means that the request is invalid, and so is not worth sending again.

Status 400 alone does not: Ray also returns it for an exception in Serve's controller or on the way to the job agent,
and a proxy in between can return it too.
"""

import re

from rayledger_runtime.kube import Reply

# As pydantic 2 and pydantic 1 put it.
_INVALID_CONFIG = re.compile(rb"validation errors? for ServeDeploySchema\b|ValidationError\(model='ServeDeploySchema'")
# The function in which Ray checks a submission, or the exception that its checks raise.
_INVALID_JOB = re.compile(
    rb"in (?:parse_and_validate_request|validate_request_type)\b|^TypeError: .*\s*\Z", re.MULTILINE
)


def config_is_invalid(reply: Reply) -> bool:
    return reply.status in (400, 422) and _INVALID_CONFIG.search(reply.body) is not None


def job_is_invalid(reply: Reply) -> bool:
    return reply.status == 400 and _INVALID_JOB.search(reply.body) is not None
