"""Whether requests are traced. The OpenTelemetry SDK is imported only if they are."""

import os
from typing import TYPE_CHECKING

from proxy.telemetry.logs import log

if TYPE_CHECKING:
    from proxy.telemetry.spans import Tracer

_ENDPOINT_VARIABLES = ("OTEL_EXPORTER_OTLP_ENDPOINT", "OTEL_EXPORTER_OTLP_TRACES_ENDPOINT")


def start_tracer() -> "Tracer | None":
    """Call this in each worker, since the exporter's thread would not survive a fork."""
    is_off = (
        os.environ.get("OTEL_SDK_DISABLED", "").lower() == "true"
        or os.environ.get("OTEL_TRACES_EXPORTER") == "none"
    )
    if is_off or not any(map(os.environ.get, _ENDPOINT_VARIABLES)):
        return None
    try:
        from proxy.telemetry.spans import Tracer
    except ImportError:
        # Many clusters set the variable for every pod, so this must not stop the proxy.
        log.warning("an OTLP endpoint is set, but traces need the extra: pip install 'thinkgate[otel]'")
        return None
    return Tracer()
