"""/healthz, /readyz and /metrics."""

from proxy.core.errors import ApiError
from proxy.server.headers import credentials
from proxy.server.http.turn import Exchange
from proxy.server.runtime.drain import shutting_down
from proxy.telemetry import metrics


async def healthz(exchange: Exchange) -> None:
    exchange.json({"status": "ok"})


async def readyz(exchange: Exchange) -> None:
    if exchange.gateway.drain.begun:
        raise shutting_down()
    exchange.snapshot.enter()  # so that a reload does not close the connections under it
    try:
        if not await exchange.snapshot.router.any_ready():
            raise ApiError(503, "No upstream answers.")
    finally:
        exchange.snapshot.leave()
    exchange.json({"status": "ready"})


async def scrape(exchange: Exchange) -> None:
    if not exchange.snapshot.keys.opens_metrics(credentials(exchange.client_headers)):
        raise exchange.wrong_key()
    exchange.gateway.reporter.flush()
    exchange.whole(exchange.gateway.metrics.exposition(), metrics.CONTENT_TYPE)
