"""/healthz, /readyz and /metrics."""

from proxy.core.errors import ApiError
from proxy.server.drain import shutting_down
from proxy.server.http.exchange import Exchange
from proxy.telemetry import metrics


async def healthz(exchange: Exchange) -> None:
    exchange.json({"status": "ok"})


async def readyz(exchange: Exchange) -> None:
    if exchange.gateway.drain.begun:
        raise shutting_down()
    if not await exchange.gateway.router.any_ready():
        raise ApiError(503, "No upstream answers.")
    exchange.json({"status": "ready"})


async def scrape(exchange: Exchange) -> None:
    exchange.check_key()
    exchange.gateway.reporter.flush()
    exchange.whole(exchange.gateway.metrics.exposition(), metrics.CONTENT_TYPE)
