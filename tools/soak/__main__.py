"""A soak on loopback, then reloads and restarts under load. A missed target makes it exit with 1."""

import argparse
import signal
import tempfile
from pathlib import Path

import uvloop

from tests.support.wire import CHAT, RESPONSES
from tools.soak.client import MESSAGES, SOCKET
from tools.soak.disruptions import reload, restart
from tools.soak.endurance import endure

ROUTES = {"chat": CHAT, "responses": RESPONSES, "messages": MESSAGES, "socket": SOCKET}
PHASES = ("endure", "reload", "restart")
MOST_FAULTS_SHOWN = 20


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--requests", type=int, default=200_000)
    parser.add_argument("--minutes", type=float, default=60, help="the most that those may take")
    parser.add_argument("--phases", nargs="+", choices=PHASES, default=PHASES)
    parser.add_argument("--routes", nargs="+", choices=ROUTES, default=list(ROUTES))
    options = parser.parse_args()
    routes, missed = [ROUTES[name] for name in options.routes], 0
    phases = {
        "endure": lambda *given: endure(options.requests, options.minutes, *given),
        "reload": reload,
        "restart": restart,
    }
    for name in options.phases:
        with tempfile.TemporaryDirectory() as folder:
            faults = uvloop.run(phases[name](routes, Path(folder)))
        for fault in faults[:MOST_FAULTS_SHOWN]:
            print(f"FAILED: {fault}", flush=True)
        missed += len(faults)
    print(f"{missed} faults." if missed else "Every target was met.")
    return 1 if missed else 0


if __name__ == "__main__":
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that the servers are stopped too
    raise SystemExit(main())
