"""Real vLLM on the fixture model. The usual builds need a GPU, so LIVE_VLLM names the program to run."""

import contextlib
import os
import subprocess
from pathlib import Path

import pytest

from tests.live.servers import HOME, model_file
from tests.live.sglang_server import EXPORT, MODEL, PYTHON, install
from tests.support.process import free_port, started, status_of, wait_until

FLAGS = """
    --served-model-name fixture --host 127.0.0.1 --dtype float32 --enforce-eager --max-model-len 2048
    --max-num-seqs 4 --block-size 32 --reasoning-parser qwen3 --enable-prompt-tokens-details
"""
ENVIRONMENT = {
    "HF_HUB_OFFLINE": "1",
    "DO_NOT_TRACK": "1",
    "VLLM_NO_USAGE_STATS": "1",
    "VLLM_CACHE_ROOT": str(HOME / "vllm-cache"),
    "VLLM_CPU_KVCACHE_SPACE": "1",
    "VLLM_CPU_OMP_THREADS_BIND": "nobind",
    "OMP_NUM_THREADS": "1",
    "VLLM_HOST_IP": "127.0.0.1",
    "VLLM_LOOPBACK_IP": "127.0.0.1",
    "GLOO_SOCKET_IFNAME": "lo",
}


@contextlib.contextmanager
def vllm():
    if not (program := os.environ.get("LIVE_VLLM")):
        pytest.skip("set LIVE_VLLM to the `vllm` program of a build that runs here")
    folder = Path(program).parent
    if not (MODEL / "tokenizer.json").exists():
        install()  # SGLang's environment can convert the model
        subprocess.run([PYTHON, "-c", EXPORT, HOME, model_file().name, MODEL], check=True)
    port, log = free_port(), HOME / "vllm.log"
    url = f"http://127.0.0.1:{port}"
    environment = os.environ | ENVIRONMENT | {"PATH": f"{folder}:{os.environ['PATH']}"}
    with started([program, "serve", MODEL, "--port", port, *FLAGS.split()], log, env=environment) as server:
        wait_until(lambda: server.poll() is not None or status_of(f"{url}/v1/models") == 200, "vLLM", 900)
        assert server.poll() is None, f"vLLM exited; see {log}"
        yield url
