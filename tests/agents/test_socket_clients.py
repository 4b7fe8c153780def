"""Real clients on the WebSocket, with compaction and the catalogue, against a scripted backend."""

import json
import os
import re
from pathlib import Path

import pytest
from aiohttp import web

from tests.agents.test_agents import HERE, calls_then_answers, node_home, output_of, tool_results  # noqa: F401
from tests.support.backend import Stream
from tests.support.wire import TOOL, call, stream_of, usage

pytestmark = pytest.mark.agents

GUIDE = Path(__file__).parents[2] / "docs" / "codex.md"
WINDOW = 32_000
PATCH = "*** Begin Patch\n*** Add File: tide.txt\n+high at six\n*** End Patch\n"
SUMMARY = "SUMMARY: tide.txt is written."
SIGNATURE = {"google": {"thought_signature": "c2ln"}}


@pytest.fixture
async def proxy(start_proxy, backend):
    backend.models = ("qwen3",)
    return await start_proxy(context_window=WINDOW)


@pytest.fixture
def methods(proxy, capsys):
    """How the requests to /v1/responses have come so far."""

    def logged():
        proxy.gateway.reporter.flush()
        lines = [json.loads(line) for line in capsys.readouterr().err.splitlines() if line.startswith("{")]
        return {line["method"] for line in lines if line.get("path") == "/v1/responses"}

    return logged


@pytest.fixture
def codex(node_home, proxy, tmp_path):  # noqa: F811
    """Runs Codex with the guide's own set-up, and returns its events."""
    guide = re.search(r"```toml\n(.*?)```", GUIDE.read_text(), re.S)[1]
    provider = guide[guide.index("[model_providers") :].replace(
        "http://127.0.0.1:8400/", str(proxy.make_url("/"))
    )
    offline = re.sub(
        r"\[model_providers.*?\n\n", provider + "\n", (HERE / "codex.toml").read_text(), flags=re.S
    )
    (tmp_path / "config.toml").write_text(f'model = "qwen3"\nsandbox_mode = "workspace-write"\n{offline}')
    (work := tmp_path / "work").mkdir()
    environment = {"PATH": os.environ["PATH"], "HOME": str(tmp_path), "CODEX_HOME": str(tmp_path)}

    async def run(*arguments):
        command = [node_home / "node_modules/.bin/codex", "exec", "--skip-git-repo-check", "--json"]
        output = await output_of(*command, *arguments, env=environment, cwd=work)
        return [json.loads(line) for line in output.splitlines()]

    return run


def says(text):
    return Stream(stream_of([{"content": text}]))


def calls(call_id, name, prompt_tokens=100, **arguments):
    deltas = [{"reasoning": "Next step."}, call(0, call_id, name, json.dumps(arguments))]
    return Stream(stream_of(deltas, "tool_calls", usage(prompt_tokens, 9)))


def items_of(events, kind):
    return [e["item"] for e in events if e["type"] == "item.completed" and e["item"]["type"] == kind]


def text_of(body):
    return json.dumps(body["messages"])


async def test_codex_patches_a_file_compacts_and_finishes(codex, backend, methods, tmp_path):
    backend.replies(
        calls("c1", "apply_patch", prompt_tokens=WINDOW - 100, input=PATCH),
        says(SUMMARY),
        calls("c2", "exec_command", cmd="cat tide.txt"),
        says("All done."),
    )
    events = await codex("Write the tide down.")
    assert events[-1]["type"] == "turn.completed" and not items_of(events, "error"), events
    assert items_of(events, "agent_message")[-1]["text"] == "All done."
    assert (tmp_path / "work" / "tide.txt").read_text() == "high at six\n"
    first, summarising, after, last = backend.seen
    assert first["messages"][0]["content"].startswith("You are a coding agent. You work")
    assert "tools" not in summarising and "tide.txt" in tool_results(summarising)[0]
    assert SUMMARY in text_of(after) and not tool_results(after)
    assert "high at six" in tool_results(last)[0] and methods() == {"WEBSOCKET"}


async def test_codex_recovers_from_an_overflow_on_the_next_turn(codex, backend, methods):
    def script(body):
        if "sea " * 3000 in text_of(body):
            return web.json_response({"message": "This model's maximum context length is 9."}, status=400)
        if "tools" not in body:
            return says(SUMMARY)
        if SUMMARY in text_of(body):
            return says("All done.")
        return calls("c1", "exec_command", cmd="printf 'sea %.0s' $(seq 4000)")

    backend.script = script
    overflowed = await codex("Read the sea.")
    assert overflowed[-1]["type"] == "turn.failed" and "context window" in json.dumps(overflowed[-1])
    events = await codex("resume", "--last", "Go on.")
    assert events[-1]["type"] == "turn.completed", events
    assert items_of(events, "agent_message")[-1]["text"] == "All done." and methods() == {"WEBSOCKET"}


def signed_call(name, **arguments):
    def script(body):
        if tool_results(body):
            return says("All done.")
        delta = call(0, "c1", name, json.dumps(arguments))
        delta["tool_calls"][0]["extra_content"] = SIGNATURE
        return Stream(stream_of([delta], "tool_calls"))

    return script


def extra_content_in(body):
    return [
        each.get("extra_content") for message in body["messages"] for each in message.get("tool_calls", ())
    ]


async def test_codex_brings_back_a_calls_extra_content(codex, backend):
    backend.script = signed_call("exec_command", cmd="echo hi")
    assert (await codex("Go."))[-1]["type"] == "turn.completed"
    # A new process has a new socket, so it has to replay the items themselves.
    assert (await codex("resume", "--last", "Again."))[-1]["type"] == "turn.completed"
    assert [extra_content_in(body) for body in backend.seen] == [[], [SIGNATURE], [SIGNATURE]]


async def test_openai_python_finishes_a_tool_loop(proxy, backend):
    import openai

    backend.script = calls_then_answers(lambda _: (TOOL["name"], {}))
    url = proxy.make_url("/v1")
    options = {"base_url": str(url), "websocket_base_url": str(url.with_scheme("ws")), "api_key": "unused"}
    async with openai.AsyncOpenAI(**options) as client, client.responses.connect() as connection:

        async def turn(**fields):
            await connection.response.create(model="qwen3", store=False, tools=[TOOL], **fields)
            async for event in connection:
                assert event.type != "error", event
                if event.type == "response.completed":
                    return event.response
            raise AssertionError("The socket closed.")

        first = await turn(input="Hi.")
        result = {"type": "function_call_output", "call_id": first.output[-1].call_id, "output": "seen"}
        second = await turn(input=[result], previous_response_id=first.id)
    assert (second.output_text, tool_results(backend.seen[-1])) == ("All done.", ["seen"])


async def test_the_agents_sdk_finishes_a_tool_loop_and_brings_back_extra_content(proxy, backend, methods):
    import agents

    @agents.function_tool
    def weather(city: str) -> str:
        return f"sunny in {city}"

    backend.script = signed_call("weather", city="Paris")
    agents.set_tracing_disabled(True)
    agent = agents.Agent("forecaster", model="qwen3", tools=[weather])
    async with agents.responses_websocket_session(
        base_url=str(proxy.make_url("/v1")), api_key="unused"
    ) as socket:
        result = await socket.run(agent, "Weather in Paris?")
    assert (result.final_output, methods()) == ("All done.", {"WEBSOCKET"})
    assert (tool_results(backend.seen[-1]), extra_content_in(backend.seen[-1])) == (
        ["sunny in Paris"],
        [SIGNATURE],
    )
