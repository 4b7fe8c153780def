"""The Dockerfile, built and run by buildah on a base made here, so that no image registry is needed."""

import json
import re
import shutil
import ssl
import subprocess
from pathlib import Path

import aiohttp
import psutil
import pytest

from tests.deploy.files import DEPLOY, ROOT
from tests.support.process import free_port, started, status_of, wait_until
from tests.support.wire import CHAT, HI, RESPONSES, output_text

pytestmark = pytest.mark.image

DOCKERFILE = DEPLOY / "Dockerfile"
PYTHON = re.search(r"ARG BASE=python:([\d.]+)", DOCKERFILE.read_text())[1]
# A chroot needs no container runtime or cgroups, so this also works inside a VM or a container.
CHROOT = "--isolation=chroot"


def output_of(*command):
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout.strip()


@pytest.fixture(scope="module")
def buildah(tmp_path_factory):
    """The start of a buildah command that keeps its images in a scratch folder."""
    folder = tmp_path_factory.mktemp("buildah")
    yield ["buildah", f"--root={folder}/images", f"--runroot={folder}/run", "--storage-driver=vfs"]
    shutil.rmtree(folder)


@pytest.fixture(scope="module")
def base(buildah):
    """A minimal Debian with conda-forge's build of the Python version that the Dockerfile names."""
    container = output_of(*buildah, "from", "scratch")
    root = Path(output_of(*buildah, "mount", container))
    output_of("debootstrap", "--variant=minbase", "stable", root)
    place = ["--prefix", root / "opt/python", "--relocate-prefix", "/opt/python", "--always-copy"]
    output_of(
        "micromamba", "create", "-y", *place, "--override-channels", "-c", "conda-forge", f"python={PYTHON}"
    )
    # pip must trust what this machine trusts, in case a proxy stands before the package index.
    shutil.copy(ssl.get_default_verify_paths().cafile, root / "etc/trusted.pem")
    settings = ["--env=PATH=/opt/python/bin:/usr/bin", "--env=PIP_CERT=/etc/trusted.pem"]
    output_of(*buildah, "config", *settings, container)
    output_of(*buildah, "commit", "--rm", container, "localhost/base")
    return "localhost/base"


@pytest.fixture(scope="module")
def container(buildah, base):
    options = [CHROOT, "--pull-never", f"--build-arg=BASE={base}", "--tag=localhost/thinkgate"]
    output_of(*buildah, "build", *options, "--file", DOCKERFILE, ROOT)
    return output_of(*buildah, "from", "--pull-never", "localhost/thinkgate")


def test_the_image_has_the_named_python_and_both_extras(buildah, container):
    program = "import redis, tokenizers, sys; print(sys.version)"
    assert output_of(*buildah, "run", CHROOT, container, "python", "-c", program).startswith(PYTHON)


async def test_the_default_command_answers_as_the_images_own_user(buildah, container, tmp_path):
    config = json.loads(output_of(*buildah, "inspect", container))["OCIv1"]["config"]
    assert "THINKGATE_HOST=0.0.0.0" in config["Env"], "a published port would reach nothing"
    port, log = free_port(), tmp_path / "log"
    url = f"http://127.0.0.1:{port}"
    # A chroot shares this machine's network, so the server is kept to loopback.
    loopback = ["--env=THINKGATE_HOST=127.0.0.1", f"--env=THINKGATE_PORT={port}"]
    command = [*buildah, "run", CHROOT, *loopback, container, *config["Entrypoint"], *config["Cmd"]]
    with started(command, log) as process:

        def ready():
            assert process.poll() is None, log.read_text()
            return status_of(f"{url}/readyz") == 200

        try:
            wait_until(ready, "the container")
            server = psutil.Process(process.pid).children(recursive=True)[-1]
            assert port in [each.laddr.port for each in server.net_connections()]
            assert set(server.uids()) == set(server.gids()) == {10001}
            await assert_answers(url)
            server.terminate()
            assert process.wait(30) == 0
        finally:
            # buildah starts the server in a session of its own, which ending buildah's group would miss.
            if process.poll() is None:
                for child in reversed(psutil.Process(process.pid).children(recursive=True)):
                    child.kill()


async def assert_answers(url):
    async with aiohttp.ClientSession(url, raise_for_status=True) as session:
        request = {"model": "simulated", "messages": [HI], "thinking_budget": 8}
        chat = await (await session.post(CHAT, json=request)).json()
        assert chat["thinkgate"]["budget_outcome"] == "cut"
        assert "simulated answer" in chat["choices"][0]["message"]["content"]
        # Reading a response back shows that this user can write to the volume.
        made = await (await session.post(RESPONSES, json={"model": "simulated", "input": "hi"})).json()
        stored = await (await session.get(f"{RESPONSES}/{made['id']}")).json()
        assert "simulated answer" in output_text(stored)
