"""Real agent clients, through thinkgate, against a scripted backend."""

import asyncio
import json
import os
import shutil
import subprocess
from pathlib import Path

import pytest

from tests.support.backend import Stream
from tests.support.wire import call, stream_of

pytestmark = pytest.mark.agents

HERE = Path(__file__).parent
NODE_HOME = HERE.parent.parent / "build" / "agents"
# Codex picks its kinds of tool by the model's name.
CODEX_MODELS = ["unknown-model", "gpt-5.5", "gpt-6.2-sol"]
COMMAND = "echo ran-$((6 * 7))"


@pytest.fixture(scope="module")
def node_home():
    NODE_HOME.mkdir(parents=True, exist_ok=True)
    for name in ("package.json", "tool_loop.mjs"):
        shutil.copy(HERE / name, NODE_HOME)
    subprocess.run(["npm", "install", "--silent", "--no-audit", "--no-fund"], cwd=NODE_HOME, check=True)
    return NODE_HOME


@pytest.fixture
async def base_url(start_proxy, tmp_path):
    return str((await start_proxy(store=f"sqlite:///{tmp_path}/r.db")).make_url("/v1"))


def tool_results(body):
    return [message["content"] for message in body["messages"] if message["role"] == "tool"]


def calls_then_answers(choose_call, finish="tool_calls"):
    def script(body):
        if tool_results(body):
            return Stream(stream_of([{"content": "All done."}]))
        name, arguments = choose_call({tool["function"]["name"]: tool["function"] for tool in body["tools"]})
        deltas = [
            {"reasoning": "A tool will know."},
            {"content": "Looking."},
            call(0, "c1", name, json.dumps(arguments)),
        ]
        return Stream(stream_of(deltas, finish))

    return script


def shell_call(tools):
    if "exec_command" in tools:
        return "exec_command", {"cmd": COMMAND}
    (code_tool,) = (name for name in tools if name.startswith("functions__exec_") or name == "exec")
    return code_tool, {"input": f"text((await tools.exec_command({json.dumps({'cmd': COMMAND})})).output)"}


async def output_of(*command, **options):
    run = subprocess.run
    return (
        await asyncio.to_thread(run, command, input="", capture_output=True, text=True, timeout=90, **options)
    ).stdout


@pytest.fixture
def codex(node_home, base_url, tmp_path):
    (tmp_path / "config.toml").write_text((HERE / "codex.toml").read_text().replace("BASE_URL", base_url))
    command = [
        node_home / "node_modules/.bin/codex",
        "exec",
        "--skip-git-repo-check",
        "--ephemeral",
        "--json",
    ]
    environment = {"PATH": os.environ["PATH"], "HOME": str(tmp_path), "CODEX_HOME": str(tmp_path)}
    return lambda model: output_of(
        *command, "-s", "read-only", "-m", model, "Go.", env=environment, cwd=tmp_path
    )


@pytest.mark.parametrize("model", CODEX_MODELS)
async def test_codex_finishes_a_turn_with_a_tool_call(codex, backend, model):
    backend.script = calls_then_answers(shell_call)
    output = await codex(model)
    assert "turn.completed" in output and "All done." in output and "A tool will know." in output
    assert "ran-42" in tool_results(backend.seen[-1])[0]


@pytest.mark.parametrize("model", CODEX_MODELS)
async def test_codex_does_not_run_a_cut_off_call(codex, backend, model):
    backend.script = calls_then_answers(shell_call, finish="length")
    output = await codex(model)
    assert "max_output_tokens" in output and "command_execution" not in output
    assert backend.seen and not any(map(tool_results, backend.seen))


async def test_the_agents_sdk_finishes_a_tool_loop(base_url, backend):
    import agents
    import openai

    @agents.function_tool
    def weather(city: str) -> str:
        return f"sunny in {city}"

    backend.script = calls_then_answers(lambda _: ("weather", {"city": "Paris"}))
    agents.set_tracing_disabled(True)
    async with openai.AsyncOpenAI(base_url=base_url, api_key="unused") as client:
        agent = agents.Agent("forecaster", model=agents.OpenAIResponsesModel("m", client), tools=[weather])
        whole = await agents.Runner.run(agent, "Weather in Paris?")
        streamed = agents.Runner.run_streamed(agent, "Weather in Paris?")
        async for _ in streamed.stream_events():
            pass
    assert (whole.final_output, streamed.final_output) == ("All done.", "All done.")
    assert tool_results(backend.seen[-1]) == ["sunny in Paris"]


async def test_the_ai_sdk_finishes_a_tool_loop_with_its_defaults(node_home, base_url, backend):
    backend.script = calls_then_answers(lambda _: ("weather", {"city": "Paris"}))
    result = json.loads(await output_of("node", node_home / "tool_loop.mjs", base_url))
    assert result == {"text": "All done.", "steps": 2, "reasoning": "A tool will know."}
    turn = backend.seen[-1]["messages"][1]
    assert (turn["reasoning"], turn["content"], tool_results(backend.seen[-1])) == (
        "A tool will know.",
        "Looking.",
        ["sunny in Paris"],
    )
