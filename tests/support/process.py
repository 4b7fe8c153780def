"""thinkgate, and other servers, as real processes on loopback."""

import contextlib
import os
import re
import signal
import socket
import subprocess
import sys
import time
import urllib.error
import urllib.request
from pathlib import Path

THINKGATE = [sys.executable, "-m", "proxy"]


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def status_of(url):
    try:
        with urllib.request.urlopen(url, timeout=5) as reply:
            return reply.status
    except urllib.error.HTTPError as error:
        return error.code
    except OSError:
        return None


def peak_mib(pid):
    """A process's largest resident size so far. Linux keeps it, so none is missed between two readings."""
    found = re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())
    return int(found[1]) // 1024 if found else 0


def wait_until(condition, what, seconds=60):
    deadline = time.monotonic() + seconds
    while not condition():
        if time.monotonic() > deadline:
            raise TimeoutError(f"gave up waiting for {what}")
        time.sleep(0.02)


def wait_for_port(port):
    def listening():
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", port)) == 0

    wait_until(listening, f"port {port}")


@contextlib.contextmanager
def started(command, log=os.devnull, **options):
    """Run a command in a process group of its own, and end that group afterwards."""
    with open(log, "ab") as output:  # noqa: PTH123
        process = subprocess.Popen(
            [str(part) for part in command], stdout=output, stderr=output, start_new_session=True, **options
        )
    try:
        yield process
    finally:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()


@contextlib.contextmanager
def thinkgate(*flags, port=None, store="none", log=os.devnull, **options):
    """`thinkgate serve`, once it answers. The process has its `url`."""
    port = port or free_port()
    command = [*THINKGATE, "serve", *flags, "--port", port, *(["--store", store] if store else [])]
    with started(command, log, **options) as process:
        process.url = f"http://127.0.0.1:{port}"
        wait_until(lambda: process.poll() is not None or status_of(f"{process.url}/healthz"), "thinkgate")
        assert process.poll() is None, f"thinkgate exited; see {log}"
        yield process
