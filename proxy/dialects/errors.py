"""Backends' errors, however they are wrapped, read into one shape."""

import re
from typing import Any

from proxy.core.codec import Json, dumps, loads
from proxy.core.errors import CONTEXT_OVERFLOW, ApiError

_OVERFLOW = re.compile(
    r"context_length_exceeded|exceed_context_size_error|maximum (context|prompt) length"
    r"|requested token count exceeds|(exceeds?|longer than) the [\w' ]{0,20}context (size|length|window)"
    r"|longer than the maximum model length|prompt is too long|context length (is|of) only"
    r"|input token count[\w ()]{0,20} exceeds|exceeded model token limit|context window exceeds"
    r"|range of input length|greater than the context length|should not exceed max_num_tokens"
    r"|`inputs` tokens \+ `max_new_tokens` must be|prompt exceeds max length",
    re.IGNORECASE,
)
_STATUS_BY_NAME = {
    "invalid_request_error": 400,
    "invalid_prompt": 400,
    "BadRequestError": 400,
    "rate_limit_error": 429,
    "rate_limit_exceeded": 429,
    # MiniMax's codes, which come with status 200
    "1002": 429,
    "1004": 401,
    "1008": 402,
    "2013": 400,
}
_MESSAGE_KEYS = ("message", "error_message", "status_msg", "detail", "msg")
_READ_KEYS = {*_MESSAGE_KEYS, "error", "error_type", "object", "type", "code", "param"}
_LONGEST_QUOTE = 1000


def from_reply(status: int, raw: bytes, retry_after: str | None) -> ApiError:
    """The error that an HTTP reply other than a 2xx stands for."""
    if status < 400:
        return ApiError(502, f"The backend answered {status}, and thinkgate follows no redirect.")
    try:
        body = unlisted(loads(raw))
    except ValueError:
        body = None
    if not (isinstance(body, dict) and body):
        body = {"message": raw[:_LONGEST_QUOTE].decode(errors="replace").strip()}
    return from_body(body, status, retry_after)


def unlisted(body: Any) -> Any:
    """Gemini sends an error as a list with one entry."""
    return (
        body[0] if type(body) is list and body and isinstance(body[0], dict) and "error" in body[0] else body
    )


def error_in(body: Json, raw: bytes) -> ApiError | None:
    """The error that a body with status 200, or an event of a stream, reports."""
    if body.get("error") or body.get("error_message") or _minimax_error(body):
        return from_body(body)
    if choices := body.get("choices"):
        # OpenRouter may put it in the choice.
        first = choices[0] if type(choices) is list else None
        return from_body(first) if type(first) is dict and first.get("error") else None
    is_flat = body.get("object") == "error" or body.get("success") is False
    return from_body(body) if is_flat or raw.startswith((b"event: error", b"event:error")) else None


def from_body(body: Json, status: int | None = None, retry_after: str | None = None) -> ApiError:
    """The error in a JSON body. Inside a stream there is no status, so the body must imply one."""
    nested = body.get("error")
    detail = nested if isinstance(nested, dict) else _minimax_error(body) or body
    said = next(filter(None, map(detail.get, _MESSAGE_KEYS)), nested)
    message = said if isinstance(said, str) else dumps(said).decode()[:_LONGEST_QUOTE]
    number = detail.get("code", detail.get("status_code"))
    code, kind = _text(detail.get("code")), _text(detail.get("type") or detail.get("error_type"))
    # OpenRouter's own message says little, and the provider's is in the metadata.
    overflow = _OVERFLOW.search(f"{code} {kind} {message} {detail.get('metadata')}")
    status = status or _implied_status(number, kind) or (400 if overflow else 502)
    if overflow and status != 429:
        code = CONTEXT_OVERFLOW
    error = ApiError(
        status,
        message if said else f"The backend failed with status {status} and no message.",
        code=None if code is None or code.isdigit() else code,
        param=_text(detail.get("param")),
        kind=kind,
        retry_after=retry_after,
        quotes_backend=True,
    )
    if detail is not body or "choices" not in body:
        error.extra_fields = {name: value for name, value in detail.items() if name not in _READ_KEYS}
    return error


def _minimax_error(body: Json) -> Json | None:
    """It comes in every reply, and a code of 0 means success."""
    result = body.get("base_resp")
    return result if isinstance(result, dict) and result.get("status_code") else None


def _implied_status(code: Any, kind: str | None) -> int | None:
    if re.fullmatch(r"[45][0-9][0-9]", str(code)):
        return int(code)
    return _STATUS_BY_NAME.get(str(code)) or _STATUS_BY_NAME.get(str(kind))


def _text(value: Any) -> str | None:
    return value if isinstance(value, str) and value else None
