"""/healthz, /readyz and /metrics."""

import asyncio
import contextlib
from collections.abc import Iterator

from proxy.core.errors import ApiError
from proxy.server.headers import credentials
from proxy.server.http.turn import HttpTurn
from proxy.server.runtime.drain import shutting_down
from proxy.telemetry import metrics
from proxy.upstream.routing import Router


async def healthz(turn: HttpTurn) -> None:
    turn.json({"status": "ok"})


async def readyz(turn: HttpTurn) -> None:
    if turn.gateway.drain.begun:
        raise shutting_down()
    with router_of(turn) as router:
        if not await router.any_ready():
            raise ApiError(503, "No upstream answers.")
    turn.json({"status": "ready"})


async def scrape(turn: HttpTurn) -> None:
    if not turn.snapshot.keys.opens_metrics(credentials(turn.client_headers)):
        raise turn.wrong_key()
    with router_of(turn) as router:
        upstreams_up = await _upstreams_up(router)
    turn.gateway.reporter.flush()
    turn.whole(turn.gateway.metrics.exposition(upstreams_up), metrics.CONTENT_TYPE)


async def _upstreams_up(router: Router) -> dict[str, bool]:
    """Upstreams on one host share a name by default. The name is up only if all of them are."""
    answers = await asyncio.gather(*(upstream.detector.is_ready() for upstream in router.upstreams))
    by_name: dict[str, bool] = {}
    for upstream, is_ready in zip(router.upstreams, answers, strict=True):
        by_name[upstream.backend.name] = is_ready and by_name.get(upstream.backend.name, True)
    return by_name


@contextlib.contextmanager
def router_of(turn: HttpTurn) -> Iterator[Router]:
    """A reload does not close the router's connections during this block."""
    turn.snapshot.enter()
    try:
        yield turn.snapshot.router
    finally:
        turn.snapshot.leave()
