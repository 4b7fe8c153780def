"""SQLite works on a thread of its own, where nothing asks for room."""

import subprocess
import sys

import pytest

EXPIRE_60_MB = """
import asyncio, os, sys
from proxy.config.settings import Settings
from proxy.store.base import Entry
from proxy.store.opening import make_store
from tests.support.process import peak_mib

async def main():
    store = make_store(Settings(demo=True, store=sys.argv[1]))
    await store.open()
    for key in range(60):
        await store.save(str(key), Entry(None, b"x" * 1_000_000, b""), 1000)
    before = peak_mib(os.getpid())
    await store.sweep(4e9)
    print(peak_mib(os.getpid()) - before)
    await store.close()

asyncio.run(main())
"""


@pytest.mark.skipif(sys.platform != "linux", reason="the peak is read from /proc")
def test_removing_expired_responses_does_not_copy_them_into_memory(tmp_path):
    command = [sys.executable, "-c", EXPIRE_60_MB, f"sqlite:///{tmp_path}/it's/r.db"]
    assert int(subprocess.check_output(command)) < 10
