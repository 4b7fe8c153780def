"""Errors: one for a request, with its two shapes on the wire, and one for start-up."""

from typing import Any

CONTEXT_OVERFLOW = "context_length_exceeded"

_TYPES = {401: "authentication_error", 403: "permission_error", 429: "rate_limit_error"}


class StartupError(Exception):
    """thinkgate cannot start. The message says why, and needs no traceback."""


class ApiError(Exception):
    """A request that cannot be answered, whoever is at fault."""

    def __init__(
        self,
        status: int,
        message: str,
        *,
        code: str | None = None,
        param: str | None = None,
        kind: str | None = None,
        retry_after: str | None = None,
        quotes_backend: bool = False,
    ) -> None:
        super().__init__(message)
        self.status = status
        self.message = message
        self.code = code
        self.param = param
        self.kind = kind or _TYPES.get(status, "invalid_request_error" if status < 500 else "server_error")
        self.retry_after = retry_after
        # A backend's message may quote the prompt, so it stays out of the logs.
        self.quotes_backend = quotes_backend

    @property
    def is_refusal(self) -> bool:
        """Whether the request's shape was refused, so that another shape may be accepted."""
        return self.status in (400, 422) and self.code != CONTEXT_OVERFLOW

    @property
    def failure_code(self) -> str:
        """One of the four codes by which clients decide whether to retry."""
        if self.code == CONTEXT_OVERFLOW:
            return CONTEXT_OVERFLOW
        if self.status == 429:
            return "rate_limit_exceeded"
        return "invalid_prompt" if 400 <= self.status < 500 and self.status != 408 else "server_error"

    def envelope(self) -> dict[str, Any]:
        """The body of an HTTP error."""
        return {"error": self.failure() | {"code": self.code or self.failure_code}}

    def failure(self) -> dict[str, Any]:
        """The error as reported inside a stream, where no status says whether to retry."""
        return {"message": self.message, "type": self.kind, "param": self.param, "code": self.failure_code}


def bad_request(message: str, param: str | None = None, code: str = "invalid_value") -> ApiError:
    return ApiError(400, message, param=param, code=code)


def bad_gateway(message: str) -> ApiError:
    return ApiError(502, message)
