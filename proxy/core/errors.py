"""Errors: one for a request, with its two shapes on the wire, and one for start-up."""

from collections.abc import Mapping
from typing import Any, Self

CONTEXT_OVERFLOW = "context_length_exceeded"

_TYPES = {401: "authentication_error", 403: "permission_error", 429: "rate_limit_error"}
_CODES = {401: "invalid_api_key", 403: "permission_denied", 404: "not_found"}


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
        is_outage: bool = False,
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
        self.is_outage = is_outage  # nothing answered at the backend's address
        self.blames_proxys_key = False  # the backend refused the key that thinkgate holds for it
        self.extra_fields: Mapping[str, Any] = {}  # the rest of a backend's error, and
        self.headers: Mapping[str, str] = {}  # the headers that came with it

    def bare(self) -> Self:
        """The same error, fit to be kept. A traceback holds its frames, and so the request's body."""
        self.__traceback__ = self.__context__ = self.__cause__ = None
        return self

    @property
    def is_clients_fault(self) -> bool:
        return 400 <= self.status < 500 and self.status not in (408, 429) and not self.blames_proxys_key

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
        code = self.code or _CODES.get(self.status) or self.failure_code
        return {"error": self.failure() | {"code": code}}

    def failure(self) -> dict[str, Any]:
        """The error as reported inside a stream, where no status says whether to retry."""
        own = {"message": self.message, "type": self.kind, "param": self.param, "code": self.failure_code}
        return own | {name: value for name, value in self.extra_fields.items() if name not in own}


def bad_request(message: str, param: str | None = None, code: str = "invalid_value") -> ApiError:
    return ApiError(400, message, param=param, code=code)


def bad_gateway(message: str) -> ApiError:
    return ApiError(502, message)


def own_fault() -> ApiError:
    return ApiError(500, "thinkgate failed unexpectedly. Its log has the cause.")


def model_not_found(model: str | None) -> ApiError:
    """One answer for a model that nothing serves and for one that a key may not use."""
    message = (
        f"The model `{model[:200]}` is not served here, or not for this key."
        if model is not None
        else "This key may use only some models, and the request names none that can be read."
    )
    return ApiError(404, message, code="model_not_found", param="model")


class Interrupted(ApiError):
    """The client asked for its reply to stop. The reply is then incomplete, and has not failed."""

    def __init__(self) -> None:
        super().__init__(499, "The client interrupted the reply.")
