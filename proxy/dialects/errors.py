"""Backends' errors, nested or flat, read into one shape."""

import re
from typing import Any

from proxy.core.codec import Json, dumps, object_in
from proxy.core.errors import CONTEXT_OVERFLOW, ApiError

_OVERFLOW = re.compile(
    r"context_length_exceeded|exceed_context_size_error|maximum context length"
    r"|requested token count exceeds|(exceeds?|longer than) the [\w' ]{0,20}context (size|length|window)"
    r"|longer than the maximum model length|prompt is too long",
    re.IGNORECASE,
)
_STATUS_BY_NAME = {
    "invalid_request_error": 400,
    "invalid_prompt": 400,
    "BadRequestError": 400,
    "rate_limit_error": 429,
    "rate_limit_exceeded": 429,
}
_LONGEST_QUOTE = 1000


def from_reply(status: int, raw: bytes, retry_after: str | None) -> ApiError:
    """The error that an HTTP reply other than a 2xx stands for."""
    if status < 400:
        return ApiError(502, f"The backend answered {status}, and thinkgate follows no redirect.")
    body = object_in(raw) or {"message": raw[:_LONGEST_QUOTE].decode(errors="replace").strip()}
    return from_body(body, status, retry_after)


def error_in(body: Json, raw: bytes) -> ApiError | None:
    """The error that a body with status 200, or an event of a stream, reports."""
    is_flat = body.get("object") == "error" or raw.startswith((b"event: error", b"event:error"))
    return from_body(body) if body.get("error") or (is_flat and not body.get("choices")) else None


def from_body(body: Json, status: int | None = None, retry_after: str | None = None) -> ApiError:
    """The error in a JSON body. Inside a stream there is no status, so the body must imply one."""
    nested = body.get("error")
    detail = nested if isinstance(nested, dict) else body
    said = detail.get("message") or detail.get("detail") or nested
    message = said if isinstance(said, str) else dumps(said).decode()[:_LONGEST_QUOTE]
    code, kind = _text(detail.get("code")), _text(detail.get("type"))
    overflow = _OVERFLOW.search(f"{code} {kind} {message}")
    status = status or _implied_status(detail.get("code"), kind) or (400 if overflow else 502)
    if overflow and status != 429:
        code = CONTEXT_OVERFLOW
    return ApiError(
        status,
        message if said else f"The backend failed with status {status} and no message.",
        code=None if code is None or code.isdigit() else code,
        param=_text(detail.get("param")),
        kind=kind,
        retry_after=retry_after,
        quotes_backend=True,
    )


def _implied_status(code: Any, kind: str | None) -> int | None:
    if re.fullmatch(r"[45][0-9][0-9]", str(code)):
        return int(code)
    return _STATUS_BY_NAME.get(str(code)) or _STATUS_BY_NAME.get(str(kind))


def _text(value: Any) -> str | None:
    return value if isinstance(value, str) and value else None
