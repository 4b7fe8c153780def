"""SGLang's real CPU engine, on the fixture model.

One of its ports listens on every address. So it runs in a network namespace that has only loopback, together
with thinkgate and the client: this module is the program that runs in there.
"""

import json
import os
import subprocess
import sys

from tests.live.calls import call
from tests.live.servers import HERE, HOME, model_file
from tests.support.process import free_port, started, status_of, thinkgate, wait_until
from tests.support.wire import CHAT

VENV, MODEL = HOME / "sglang", HOME / "transformers-model"
PYTHON = VENV / "bin" / "python"
WITHOUT_THEIR_REQUIREMENTS = [
    "sglang==1.0.1",
    "xgrammar==0.2.9",
    "compressed-tensors==0.18.0",
    "torchvision==0.28.0",
]
# Without the last flag, a model that has never seen JSON pads it with white space until the cap.
FLAGS = """
    --served-model-name fixture --host 127.0.0.1 --device cpu --dtype float32 --attention-backend torch_native
    --sampling-backend pytorch --disable-overlap-schedule --max-total-tokens 4096 --context-length 2048
    --skip-server-warmup --watchdog-timeout 3000 --reasoning-parser qwen3
    --constrained-json-disable-any-whitespace
"""
ENVIRONMENT = {
    "HOME": str(VENV),
    "PYTHONPATH": str(HERE / "no_gpu"),
    "HF_HUB_OFFLINE": "1",
    "SGLANG_USE_CPU_ENGINE": "1",
    "SGLANG_HOST_IP": "127.0.0.1",
    "SGLANG_CPU_OMP_THREADS_BIND": "0",
    "GLOO_SOCKET_IFNAME": "lo",
    "TORCHDYNAMO_DISABLE": "1",
}
EXPORT = """
import sys, torch, transformers
folder, file, out = sys.argv[1:]
read = transformers.AutoModelForCausalLM.from_pretrained(folder, gguf_file=file, dtype=torch.float32)
del read.config.quantization_config
model = transformers.LlamaForCausalLM(read.config)
model.load_state_dict(read.state_dict())
model.save_pretrained(out)
transformers.AutoTokenizer.from_pretrained(folder, gguf_file=file).save_pretrained(out)
"""


def replies_through_thinkgate(requests):
    install()
    if not (MODEL / "tokenizer.json").exists():
        subprocess.run([PYTHON, "-c", EXPORT, HOME, model_file().name, MODEL], check=True)
    # With process ids of its own too, nothing in there can outlive it.
    command = [
        "unshare",
        "--map-root-user",
        "--net",
        "--pid",
        "--kill-child",
        "--mount-proc",
        sys.executable,
        "-m",
        __name__,
    ]
    return json.loads(subprocess.check_output(command, input=json.dumps(requests), text=True))


def install():
    if (done := VENV / "installed").exists():
        return
    subprocess.run([sys.executable, "-m", "venv", VENV], check=True)
    pip = [PYTHON, "-m", "pip", "install", "--quiet", "--no-compile"]
    subprocess.run([*pip, "-r", HERE / "sglang-requirements.txt"], check=True)
    subprocess.run([*pip, "--no-deps", *WITHOUT_THEIR_REQUIREMENTS], check=True)
    # SGLang imports torchvision, whose operators do not load beside a CPU build of torch.
    next(VENV.glob("lib/*/site-packages/torchvision/_meta_registrations.py")).write_text("")
    done.touch()


def main():
    subprocess.run(["ip", "link", "set", "lo", "up"], check=True)
    port, log = free_port(), HOME / "sglang.log"
    url = f"http://127.0.0.1:{port}"
    command = [PYTHON, "-m", "sglang.launch_server", "--model-path", MODEL, "--port", port, *FLAGS.split()]
    with started(command, log, env=os.environ | ENVIRONMENT) as server:
        wait_until(lambda: server.poll() is not None or status_of(f"{url}/v1/models") == 200, "SGLang", 900)
        assert server.poll() is None, f"SGLang exited; see {log}"
        with thinkgate("--upstream", url, log=log) as proxy:
            json.dump([call(proxy.url + CHAT, request) for request in json.load(sys.stdin)], sys.stdout)


if __name__ == "__main__":
    main()
