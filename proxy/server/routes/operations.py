"""/healthz, /readyz and /metrics."""

from proxy.core.errors import ApiError
from proxy.server.headers import credentials
from proxy.server.http.turn import HttpTurn
from proxy.server.runtime.drain import shutting_down
from proxy.telemetry import metrics


async def healthz(turn: HttpTurn) -> None:
    turn.json({"status": "ok"})


async def readyz(turn: HttpTurn) -> None:
    if turn.gateway.drain.begun:
        raise shutting_down()
    turn.snapshot.enter()  # so that a reload does not close the connections under it
    try:
        if not await turn.snapshot.router.any_ready():
            raise ApiError(503, "No upstream answers.")
    finally:
        turn.snapshot.leave()
    turn.json({"status": "ready"})


async def scrape(turn: HttpTurn) -> None:
    if not turn.snapshot.keys.opens_metrics(credentials(turn.client_headers)):
        raise turn.wrong_key()
    turn.gateway.reporter.flush()
    turn.whole(turn.gateway.metrics.exposition(), metrics.CONTENT_TYPE)
