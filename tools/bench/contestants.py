"""Starting each proxy on one core, on loopback, with nothing that would call home."""

import contextlib
import json
import os
import secrets
import subprocess
import sys
import tempfile
from pathlib import Path

import psutil

from tests.support.nginx import nginx_command
from tests.support.process import THINKGATE, free_port, started

HOME = Path(__file__).parent.parent.parent / "build" / "bench"
PEERS = {"litellm": "litellm[proxy]==1.108.22", "smg": "smg==1.13.0", "vllm-router": "vllm-router==0.1.17"}
KEY = f"sk-{secrets.token_hex(32)}"  # LiteLLM will not start without one
SERVES_RESPONSES = ("thinkgate", "litellm")

_QUIET = {
    "DO_NOT_TRACK": "1",
    "HF_HUB_OFFLINE": "1",
    "LITELLM_LOCAL_MODEL_COST_MAP": "True",
    "LITELLM_TELEMETRY": "False",
}
_COPY_BYTES = """proxy_buffering off; proxy_http_version 1.1; proxy_set_header Connection "";
    client_max_body_size 64m; client_body_buffer_size 1m;"""


def installed(peer):
    program = HOME / peer / "bin" / peer
    if not program.exists():
        subprocess.run([sys.executable, "-m", "venv", HOME / peer], check=True)
        subprocess.run([HOME / peer / "bin" / "pip", "install", "--quiet", PEERS[peer]], check=True)
    return program


def command(name, port, backend_port, folder):
    backend, address = f"http://127.0.0.1:{backend_port}", ["--host", "127.0.0.1", "--port", port]
    if name == "nginx":
        return nginx_command(folder, port, [backend_port], _COPY_BYTES)
    if name == "thinkgate":
        return [
            *THINKGATE,
            "serve",
            *address,
            "--upstream",
            backend,
            "--store",
            f"sqlite:///{folder}/store.db",
        ]
    if name == "litellm":
        route = {"model": "hosted_vllm/bench", "api_base": f"{backend}/v1", "use_chat_completions_api": True}
        config = Path(folder, "litellm.yaml")
        config.write_text(json.dumps({"model_list": [{"model_name": "bench", "litellm_params": route}]}))
        return [installed(name), *address, "--config", config, "--telemetry", "False"]
    metrics = ["--prometheus-host", "127.0.0.1", "--prometheus-port", free_port()]
    launch = ["launch", "--disable-tokenizer-autoload"] if name == "smg" else []
    return [installed(name), *launch, *address, *metrics, "--worker-urls", backend, "--policy", "round_robin"]


class Contestant:
    def __init__(self, process, port, folder):
        self._process = psutil.Process(process.pid)
        self.url = f"http://127.0.0.1:{port}"
        self.folder = Path(folder)

    def check_alive(self):
        if self._process.status() == psutil.STATUS_ZOMBIE:
            raise RuntimeError(f"the proxy exited:\n{(self.folder / 'log').read_text()[-1500:]}")

    def _family(self):
        return [self._process, *self._process.children(recursive=True)]

    def cpu_us(self):
        """From the scheduler's own count, which is finer than the ticks of /proc/PID/stat."""
        files = (
            file for each in self._family() for file in Path(f"/proc/{each.pid}/task").glob("*/schedstat")
        )
        return sum(int(file.read_text().split()[0]) for file in files) / 1000

    def memory_kb(self):
        return sum(each.memory_info().rss for each in self._family()) / 1024


@contextlib.contextmanager
def running(name, backend_port, core, flags=()):
    port = free_port()
    with tempfile.TemporaryDirectory() as folder:
        pinned = ["taskset", "-c", core, *command(name, port, backend_port, folder), *flags]
        with started(
            pinned, Path(folder, "log"), env=os.environ | _QUIET | {"LITELLM_MASTER_KEY": KEY}
        ) as process:
            yield Contestant(process, port, folder)
