"""Real model servers for the live suite.

By default, llama.cpp and Ollama are installed from conda-forge with micromamba and started on a
fixture model. LIVE_SERVERS="llamacpp=URL,vllm=URL" names running ones instead, whose model must know
the prompts in prompts.py. The one called llamacpp counts the true number of tokens.
"""

import contextlib
import os
import shutil
import subprocess
from pathlib import Path

from tests.support.process import free_port, started, status_of, wait_until

HERE = Path(__file__).parent
HOME = HERE.parent.parent / "build" / "live"
PACKAGES = {
    "llamacpp": ["llama.cpp=9222=cpu*"],
    "ollama": ["ollama=0.24.0=cpu*"],
    "training": ["python=3.12", "pytorch-cpu", "gguf"],
}


def named_by(variable):
    return dict(entry.split("=", 1) for entry in os.environ.get(variable, "").split(",") if entry)


GIVEN = named_by("LIVE_SERVERS")
NAMES = list(GIVEN) or ["llamacpp", "llamacpp-overridden", "ollama"]


def program(environment, name):
    path = HOME / environment / "bin" / name
    if not path.exists():
        if not shutil.which("micromamba"):
            raise RuntimeError("the live suite needs micromamba, to install the model servers")
        create = ["micromamba", "create", "-y", "-q", "-c", "conda-forge", "-p", HOME / environment]
        subprocess.run([*create, *PACKAGES[environment]], check=True)
    return path


def model_file():
    path = HOME / "model.gguf"
    if not path.exists():
        subprocess.run([program("training", "python"), "-m", "tools.build_model", path], check=True)
    return path


@contextlib.contextmanager
def llamacpp(*flags):
    port = free_port()
    command = [program("llamacpp", "llama-server"), "-m", model_file(), "--alias", "fixture", "--port", port]
    with started(
        [*command, "--host", "127.0.0.1", "-t", 1, "--jinja", "--offline", *flags], HOME / "llamacpp.log"
    ):
        wait_until(lambda: status_of(f"http://127.0.0.1:{port}/health") == 200, "llama.cpp")
        yield f"http://127.0.0.1:{port}"


@contextlib.contextmanager
def ollama(family=None):
    """With a `family`, Ollama renders and parses with its own code for that, in place of the template."""
    address, binary = f"127.0.0.1:{free_port()}", program("ollama", "ollama")
    environment = os.environ | {"HOME": str(HOME), "OLLAMA_HOST": address, "OLLAMA_NO_CLOUD": "1"}
    # With so fast a model, a hang-up can cost Ollama a slot for good, so it gets some to spare.
    environment["OLLAMA_NUM_PARALLEL"] = "16"
    with started([binary, "serve"], HOME / "ollama.log", env=environment):
        wait_until(lambda: status_of(f"http://{address}/api/version") == 200, "Ollama")
        built_in = f"RENDERER {family}\nPARSER {family}\n" if family else ""
        recipe = model_file().with_name("Modelfile")
        recipe.write_text((HERE / "Modelfile").read_text() + built_in)
        subprocess.run(
            [binary, "create", "fixture", "-f", recipe], env=environment, check=True, capture_output=True
        )
        yield f"http://{address}"


@contextlib.contextmanager
def running():
    """The URL of each server, by name."""
    if GIVEN:
        yield GIVEN
        return
    # The server's own flag silently overrides the budget of a request.
    with llamacpp() as plain, llamacpp("--reasoning-budget", 200) as overridden, ollama() as third:
        yield dict(zip(NAMES, (plain, overridden, third), strict=True))
