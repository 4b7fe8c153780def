"""Errors in the shape of the Messages API."""

import re

from proxy.core.codec import Json
from proxy.core.errors import CONTEXT_OVERFLOW, ApiError

_TYPE_BY_STATUS = {
    400: "invalid_request_error",
    401: "authentication_error",
    402: "billing_error",
    403: "permission_error",
    404: "not_found_error",
    413: "request_too_large",
    429: "rate_limit_error",
    503: "overloaded_error",
    504: "timeout_error",
}
# Claude Code compacts its conversation when an error starts with these words.
_TOO_LONG = "prompt is too long"
# Each backend words the two sizes in its own way. In these patterns, N stands for the number.
_PROMPT_SIZES = (
    r"\bN (?:input tokens|in the messages|tokens from the input)",
    r"(?:request|input|prompt) \((?:length )?N\b",
    r"(?:resulted in|requested(?: about)?) N tokens",
)
_CONTEXT_SIZES = (r"(?:context (?:size|length|window)|model length) (?:\(|(?:is|of) (?:only )?)N\b",)


class ThreadRefusal(ApiError):
    """On this error, Anthropic's Python SDK stops using threads and sends whole conversations."""

    def __init__(self) -> None:
        message = "`thread` is not supported: send the whole conversation in `messages`."
        super().__init__(400, message, code="thread_unsupported_request", param="thread")


def error_reply(error: ApiError, request_id: str) -> tuple[Json, int]:
    """The body and the status of an HTTP error."""
    return error_event(error) | {"request_id": request_id}, _status_of(error)


def error_event(error: ApiError) -> Json:
    described: Json = {
        "type": _TYPE_BY_STATUS.get(_status_of(error), "api_error"),
        "message": _overflow_message(error.message) if error.code == CONTEXT_OVERFLOW else error.message,
    }
    if isinstance(error, ThreadRefusal):
        described["details"] = {"error_code": error.code}
    return {"type": "error", "error": described}


def _status_of(error: ApiError) -> int:
    return 400 if error.code == CONTEXT_OVERFLOW else error.status


def _overflow_message(said: str) -> str:
    if said.startswith(_TOO_LONG):
        return said
    prompt, context = _number_in(said, _PROMPT_SIZES), _number_in(said, _CONTEXT_SIZES)
    # A prompt that fits may overflow together with the cap, and then the comparison would be false.
    sizes = f": {prompt} tokens > {context} maximum" if prompt and context and prompt > context else ""
    return f"{_TOO_LONG}{sizes}. {said}"


def _number_in(said: str, patterns: tuple[str, ...]) -> int | None:
    matches = (re.search(pattern.replace("N", "([0-9]{1,12})"), said) for pattern in patterns)
    return next((int(match[1]) for match in matches if match), None)
