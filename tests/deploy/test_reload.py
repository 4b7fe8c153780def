"""With the chart's watchConfig, a running thinkgate takes up a changed ConfigMap."""

import asyncio

import aiohttp
import pytest

from tests.deploy.chart import manifests_for
from tests.support.process import thinkgate
from tests.support.wire import CHAT, HI

pytestmark = pytest.mark.deploy


def project(folder, version, text):
    """Update a mounted ConfigMap as the kubelet does: write a new folder, then swap one link."""
    (folder / version).mkdir(parents=True)
    (folder / version / "config.yaml").write_text(text)
    (folder / "..data_tmp").symlink_to(version)
    (folder / "..data_tmp").replace(folder / "..data")
    if not (folder / "config.yaml").is_symlink():
        (folder / "config.yaml").symlink_to("..data/config.yaml")


def test_the_config_is_mounted_as_a_folder():
    """The kubelet never updates a file that is mounted by subPath."""
    pod = manifests_for({"watchConfig": True})["Deployment"]["spec"]["template"]["spec"]
    (mount,) = [each for each in pod["containers"][0]["volumeMounts"] if each["name"] == "config"]
    assert mount == {"name": "config", "mountPath": "/etc/thinkgate", "readOnly": True}


async def test_a_new_maximum_applies_with_no_restart(backend, tmp_path):
    def config(max_budget):
        values = {"watchConfig": True, "config": {"max_budget": max_budget}}
        text = manifests_for(values)["ConfigMap"]["data"]["config.yaml"]
        return text.replace("http://model:8000", backend.url)

    mount = tmp_path / "mount"
    project(mount, "..1", config(1000))
    with thinkgate("--config", mount / "config.yaml", log=tmp_path / "log") as process:
        async with aiohttp.ClientSession(process.url) as session, asyncio.timeout(30):

            async def status():
                request = {"model": "m", "messages": [HI], "thinking_budget": 500}
                async with session.post(CHAT, json=request) as reply:
                    return reply.status

            assert await status() == 200
            project(mount, "..2", config(100))
            while await status() != 400:
                await asyncio.sleep(0.1)
