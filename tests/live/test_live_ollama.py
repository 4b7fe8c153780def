"""Ollama's own API on real servers, through the `ollama` command, its Python package and ChatOllama."""

import contextlib
import json
import subprocess
import sys
import urllib.request
from types import SimpleNamespace

import pytest

from tests.live import servers
from tests.live.prompts import ONE_CITY, SUM, WEATHER
from tests.support.ollama import API_CHAT, GENERATE, read
from tests.support.process import thinkgate

pytestmark = pytest.mark.live
each_client = pytest.mark.parametrize("client", ["official", "langchain"])

PYTHON_CLIENTS = ["ollama==0.6.3", "langchain-ollama==1.1.0"]
# The model has never seen this shape, so it writes it only if the server enforces it.
SCHEMA = {
    "type": "object",
    "properties": {"total": {"enum": ["42", "another number"]}},
    "required": ["total"],
    "additionalProperties": False,
}
STARTERS = {
    "llamacpp": servers.llamacpp,
    "ollama": servers.ollama,
    "ollama-qwen3.5": lambda: servers.ollama(family="qwen3.5"),
}


def fetch(url, body=None):
    with urllib.request.urlopen(url, body and json.dumps(body).encode(), timeout=120) as reply:
        return reply.read()


@pytest.fixture(scope="module", params=list(servers.GIVEN or STARTERS))
def live(request, tmp_path_factory):
    name = request.param
    server = contextlib.nullcontext(servers.GIVEN[name]) if servers.GIVEN else STARTERS[name]()
    with server as url, thinkgate("--upstream", url) as proxy:
        model = json.loads(fetch(f"{proxy.url}/api/tags"))["models"][0]["name"]
        home = tmp_path_factory.mktemp("home")
        environment = {"HOME": str(home), "OLLAMA_HOST": proxy.url, "OLLAMA_API_KEY": "dummy"}
        yield SimpleNamespace(name=name, url=proxy.url, model=model, environment=environment)


@pytest.fixture(scope="module")
def python():
    program = servers.HOME / "ollama-clients" / "bin" / "python"
    if not program.exists():
        subprocess.run([sys.executable, "-m", "venv", program.parent.parent], check=True)
    subprocess.run([program, "-m", "pip", "install", "--quiet", *PYTHON_CLIENTS], check=True)
    return program


def output_of(live, *command, given=""):
    done = subprocess.run(
        command, input=given, env=live.environment, capture_output=True, text=True, timeout=120
    )
    assert done.returncode == 0, done.stderr[-2000:]
    print(done.stdout)
    return done.stdout


def ollama(live, *arguments):
    return output_of(live, servers.program("ollama", "ollama"), *arguments)


def ask(live, python, client, budget, **fields):
    question = json.dumps({"model": f"{live.model}@think-{budget}", **fields})
    return json.loads(output_of(live, python, servers.HERE / "ollama_clients.py", client, given=question))


def test_the_command_runs_with_a_budget(live):
    def thought_and_answer(model):
        return ollama(live, "run", "--nowordwrap", model, SUM).split("...done thinking.")

    (short, answer), (long, _) = map(thought_and_answer, (f"{live.model}@think-16", live.model))
    assert answer.strip() and 5 < len(short.split()) < len(long.split())


def test_the_command_lists_shows_and_stops(live):
    assert live.model in ollama(live, "list")
    assert "thinking" in ollama(live, "show", f"{live.model}@think-16")
    assert ollama(live, "ps").startswith("NAME")
    ollama(live, "stop", live.model)


@pytest.mark.parametrize("path", [API_CHAT, GENERATE])
def test_num_ctx_is_still_in_force_after_a_cut(live, path):
    question = {"prompt": SUM} if path == GENERATE else {"messages": [{"role": "user", "content": SUM}]}
    options = {"temperature": 0, "num_predict": 200, "num_ctx": 768}
    said = read(fetch(live.url + path, {"model": live.model, "think": 16, "options": options, **question}))
    print(said.last)
    assert said.report["cut"]["reason"] == "budget" and "42" in said.content
    assert said.report["reasoning_tokens"] < said.last["eval_count"]
    sizes = [each["context_length"] for each in json.loads(fetch(f"{live.url}/api/ps"))["models"]]
    assert sizes == ([768] if live.name.startswith("ollama") else [])


@each_client
def test_a_python_client_gets_its_format_after_a_cut(live, python, client):
    said = ask(live, python, client, 16, prompt=SUM, format=SCHEMA)
    assert json.loads(said["content"]) in ({"total": "42"}, {"total": "another number"})
    assert said["thinking"] and "42" not in said["thinking"] and said["done_reason"] == "stop"


@each_client
@pytest.mark.parametrize("budget", [4, 100])
def test_a_python_client_gets_a_tool_call(live, python, client, budget):
    if live.name == "ollama-qwen3.5":
        pytest.skip("that parser reads calls in a form that the fixture model does not write")
    said = ask(
        live, python, client, budget, prompt=ONE_CITY, tools=[{"type": "function", "function": WEATHER}]
    )
    assert (said["calls"], said["done_reason"]) == ([{"city": "Paris"}], "stop")
