"""The warnings at start-up: what is wrong with an upstream, and what would put it right."""

import asyncio
from collections.abc import Iterator, Sequence

from proxy.config.settings import UpstreamSettings
from proxy.core.errors import ApiError
from proxy.telemetry.logs import log
from proxy.upstream.backend import Backend, Headers

_TIMEOUT_S = 3


def warn_of_shadows(backends: Sequence[Backend]) -> None:
    for position, backend in enumerate(backends):
        for fault in _shadowed(backend.options, backends[:position]):
            log.warning(fault, upstream=backend.name)


async def warn_of_faults(backends: Sequence[Backend]) -> None:
    warn_of_shadows(backends)
    for backend, trouble in zip(backends, await asyncio.gather(*map(_trouble_with, backends)), strict=True):
        if trouble:
            log.warning(trouble, upstream=backend.name, url=backend.options.url)


def _shadowed(options: UpstreamSettings, earlier: Sequence[Backend]) -> Iterator[str]:
    for pattern in options.models:
        if rival := next((backend for backend in earlier if backend.options.takes_all_of(pattern)), None):
            yield (
                f"`{pattern}` can never match, because the earlier upstream {rival.name} takes it; "
                "list this upstream first, or narrow the `models` of that one"
            )


async def _trouble_with(backend: Backend) -> str | None:
    try:
        status, models = await backend.list_models(Headers(), _TIMEOUT_S)
    except ApiError as error:
        return f"{error.message} Start it, or correct the URL; until it answers, requests get an error"
    if status in (401, 403):
        if backend.options.key:
            return "the backend refuses the key; correct --upstream-key, or the upstream's `key` or `key_env`"
        # With no keys of thinkgate's own, each client's key is forwarded, so this may be as intended.
        return "the backend wants a key; give it with --upstream-key" if backend.settings.has_keys else None
    if status >= 500:
        return f"the backend answers {status}; it may still be loading, and if not, its own log has the cause"
    if models is None and status != 429 and not backend.is_one_deployment:
        url = f"{backend.address.origin}{backend.address.of('/v1/models')}"
        return (
            f"there is no API at {url} (status {status}); "
            "the URL should be the server's root or end in /v1, with no route such as /chat/completions"
        )
    return None
