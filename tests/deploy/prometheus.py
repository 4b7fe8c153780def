"""A real Prometheus on loopback, run with the example configuration."""

import contextlib
import shutil

import aiohttp
import yaml

from tests.deploy.files import MONITORING
from tests.support.process import free_port, started, status_of, wait_until


@contextlib.asynccontextmanager
async def prometheus(folder, target, key):
    """Gives a function that runs a query. Only the example's address, key file and pace are changed."""
    folder.mkdir()
    config = yaml.safe_load((MONITORING / "prometheus.yaml").read_text())
    config["global"] = {"scrape_interval": "500ms", "evaluation_interval": "500ms"}
    (job,) = config["scrape_configs"]
    job["static_configs"] = [{"targets": [target.removeprefix("http://")]}]
    job["authorization"]["credentials_file"] = str(folder / "key")
    (folder / "key").write_text(f"{key}\n")
    (folder / "prometheus.yaml").write_text(yaml.safe_dump(config))
    shutil.copy(MONITORING / "alerts.yaml", folder)

    address = f"127.0.0.1:{free_port()}"
    command = [
        "prometheus",
        f"--config.file={folder}/prometheus.yaml",
        f"--storage.tsdb.path={folder}/data",
        f"--web.listen-address={address}",
    ]
    with started(command, folder / "log") as process:

        def ready():
            assert process.poll() is None, (folder / "log").read_text()
            return status_of(f"http://{address}/-/ready") == 200

        wait_until(ready, "Prometheus")
        async with aiohttp.ClientSession(f"http://{address}") as session:

            async def query(expression):
                reply = await (await session.get("/api/v1/query", params={"query": expression})).json()
                assert reply["status"] == "success", (expression, reply)
                return [(each["metric"], float(each["value"][1])) for each in reply["data"]["result"]]

            yield query
