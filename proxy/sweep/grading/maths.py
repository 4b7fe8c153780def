"""Asking math-verify whether two expressions are equal, with a limit on CPU time."""

import atexit
import json
import subprocess
import sys
from functools import cache
from pathlib import Path

from proxy.core.errors import StartupError

CPU_SECONDS = 3.0


@cache
def are_equal(given: str, expected: str) -> bool:
    """False, too, if it cannot be worked out in time."""
    process = _verifier()
    assert process.stdin and process.stdout
    print(json.dumps([given, expected]), file=process.stdin, flush=True)
    if not (verdict := process.stdout.readline()):
        process.communicate()
        _verifier.cache_clear()
    return verdict == "true\n"


@cache
def _verifier() -> "subprocess.Popen[str]":
    """It starts at the first answer that needs it, and ends when its input is closed."""
    command = [sys.executable, "-P", str(Path(__file__).with_name("verifier.py")), str(CPU_SECONDS)]
    pipe = subprocess.PIPE
    process = subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=subprocess.DEVNULL, text=True)
    atexit.register(process.kill)
    if not (process.stdout and process.stdout.readline()):
        raise StartupError("math-verify did not start, so the replies cannot be graded; reinstall thinkgate")
    return process
