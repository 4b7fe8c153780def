"""Real clients of the Messages API, through thinkgate, against a scripted backend.

Each runs from a copy under build/, with a scratch home, a dummy key, and no network but its own loopback.
"""

import asyncio
import json
import socket
import subprocess
import sys
from pathlib import Path

import pytest
from aiohttp import web

from tests.support.backend import Stream
from tests.support.wire import call, stream_of, usage

pytestmark = pytest.mark.agents

HOME = Path(__file__).parent.parent.parent / "build" / "messages-clients"
CLAUDE_CODE = "@anthropic-ai/claude-code@2.1.358"
PYTHON_CLIENTS = ["anthropic==2.25.0", "pydantic-ai-slim[anthropic]==2.82.0"]

# This is the set-up in docs/messages.md.
ENVIRONMENT = {
    "ANTHROPIC_BASE_URL": "http://127.0.0.1:8400",
    "ANTHROPIC_API_KEY": "unused",
    "CLAUDE_CODE_MAX_CONTEXT_TOKENS": "65536",
    "CLAUDE_CODE_MAX_OUTPUT_TOKENS": "4096",
    "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1",
}
THOUGHT, STATE = "A tool will know.", {"google": {"thought_signature": "opaque"}}
OVERFLOW = "This model's maximum context length is 65536 tokens. However, you requested 70000 tokens."

# This runs in the new network namespace. It hands the test a port in there, and then becomes the client.
LAUNCHER = """
import os, socket, subprocess, sys
subprocess.run(["ip", "link", "set", "lo", "up"], check=True)
with socket.socket(fileno=int(sys.argv[1])) as channel, socket.create_server(("127.0.0.1", 8400)) as port:
    socket.send_fds(channel, [b"."], [port.fileno()])
os.execv(sys.argv[2], sys.argv[2:])
"""
TOOL_RUNNER = """
import anthropic

@anthropic.beta_tool
def weather(city: str) -> str:
    "The weather in a city."
    return f"sunny in {city}"

request = {"model": "m", "max_tokens": 100, "messages": [{"role": "user", "content": "Go."}]}
for stream in (False, True):
    runner = anthropic.Anthropic().beta.messages.tool_runner(**request, tools=[weather], stream=stream)
    print(runner.until_done().content[-1].text)
"""
PYDANTIC_AI = """
from pydantic_ai import Agent

def weather(city: str) -> str:
    return f"sunny in {city}"

async def listen(_, events):
    async for _ in events:
        pass

for handler in (None, listen):  # with a handler, it streams
    print(Agent("anthropic:m", tools=[weather]).run_sync("Go.", event_stream_handler=handler).output)
"""


@pytest.fixture(scope="module")
def claude_code():
    install = ["npm", "install", "--silent", "--no-audit", "--no-fund", "--prefix", HOME / "node"]
    subprocess.run([*install, CLAUDE_CODE], check=True)
    return HOME / "node/node_modules/.bin/claude"


@pytest.fixture(scope="module")
def python():
    program = HOME / "python/bin/python"
    if not program.exists():
        subprocess.run([sys.executable, "-m", "venv", HOME / "python"], check=True)
    subprocess.run([program, "-m", "pip", "install", "--quiet", *PYTHON_CLIENTS], check=True)
    return program


@pytest.fixture
def run(proxy, tmp_path):
    """Run a client to its end, and return what it printed."""

    async def run(*command, **variables):
        scratch = dict.fromkeys(("HOME", "TMPDIR", "CLAUDE_CONFIG_DIR"), str(tmp_path))
        ours, theirs = socket.socketpair()
        with ours, theirs:
            client = await asyncio.create_subprocess_exec(
                *("unshare", "-rn", sys.executable, "-c", LAUNCHER, str(theirs.fileno()), *command),
                env={"PATH": "/usr/sbin:/usr/bin:/sbin:/bin", **scratch, **ENVIRONMENT, **variables},
                cwd=tmp_path,
                pass_fds=[theirs.fileno()],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
            )
            theirs.close()
            _, ports, _, _ = await asyncio.to_thread(socket.recv_fds, ours, 1, 1)
        assert ports, "this test needs `unshare` and `ip`, and the right to make a network namespace"
        try:
            await web.SockSite(proxy.server.runner, socket.socket(fileno=ports[0])).start()
            return (await asyncio.wait_for(client.communicate(), 120))[0].decode()
        finally:
            if client.returncode is None:
                client.kill()

    return run


@pytest.fixture
def claude(claude_code, run):
    """One turn of Claude Code, as the events that it printed."""

    async def turn(model="qwen3", **variables):
        flags = ["--output-format", "stream-json", "--verbose", "--allowedTools", "Bash"]
        output = await run(claude_code, "-p", "Go.", "--model", model, *flags, **variables)
        return [json.loads(line) for line in output.splitlines()]

    return turn


def tool_results(body):
    return [message["content"] for message in body["messages"] if message["role"] == "tool"]


def first_turn(body):
    return next(message for message in body["messages"] if message["role"] == "assistant")


def answer(text="All done."):
    return Stream(stream_of([{"content": text}]))


def calls(name, arguments, finish="tool_calls", thought=THOUGHT, **extras):
    delta = call(0, "c1", name, json.dumps(arguments))
    delta["tool_calls"][0] |= extras
    return Stream(stream_of([{"reasoning": thought}, delta], finish, usage(100, 20)))


def shell(command="echo ran-$((6 * 7)) | tee proof", **options):
    return calls("Bash", {"command": command}, **options)


async def test_claude_code_finishes_a_tool_turn(claude, backend):
    backend.replies(shell(), answer())
    assert (await claude())[-1]["result"] == "All done."
    first, second = backend.seen
    assert "ran-42" in tool_results(second)[0] and first_turn(second)["reasoning"] == THOUGHT
    assert first["max_tokens"] == 4096 and second["messages"][:2] == first["messages"]


@pytest.mark.parametrize(
    "choice",
    [
        {"model": "qwen3@think-512"},
        {"ANTHROPIC_CUSTOM_HEADERS": "X-Thinkgate-Budget: 512"},
        {"CLAUDE_CODE_EXTRA_BODY": '{"thinking_token_budget": 512}'},
    ],
    ids=["name", "header", "body"],
)
async def test_claude_code_can_be_given_a_budget(claude, backend, choice):
    await claude(**choice)
    assert [(body["model"], body["thinking_token_budget"]) for body in backend.seen] == [("qwen3", 512)]


async def test_claude_code_runs_no_cut_off_call(claude, backend, tmp_path):
    backend.replies(shell(finish="length"), answer())
    assert (await claude())[-1]["result"] == "All done."
    assert not (tmp_path / "proof").exists() and not any(map(tool_results, backend.seen))


async def test_claude_code_compacts_after_an_overflow(claude, backend):
    def overflow():
        return web.json_response({"error": {"message": OVERFLOW}}, status=400)

    summary = answer("<summary>The tide is high.</summary>")
    backend.replies(shell(), shell("echo again"), overflow(), overflow(), summary, answer())
    events = await claude()
    assert "compact_boundary" in [event.get("subtype") for event in events]
    assert events[-1]["result"] == "All done." and "The tide is high." in json.dumps(backend.seen[-1])


@pytest.mark.parametrize("thought", [THOUGHT, ""], ids=["with thinking", "without"])
async def test_claude_code_brings_a_calls_state_back(claude, backend, thought):
    backend.replies(shell(thought=thought, extra_content=STATE), answer())
    assert (await claude())[-1]["result"] == "All done."
    assert first_turn(backend.seen[-1])["tool_calls"][0]["extra_content"] == STATE


@pytest.mark.parametrize("thought", [THOUGHT, ""], ids=["with thinking", "without"])
@pytest.mark.parametrize("program", [TOOL_RUNNER, PYDANTIC_AI], ids=["tool runner", "pydantic-ai"])
async def test_a_python_client_finishes_a_loop_streamed_or_not(python, run, backend, program, thought):
    asks = calls("weather", {"city": "Paris"}, thought=thought, extra_content=STATE)
    backend.script = lambda body: answer() if tool_results(body) else asks
    assert (await run(python, "-c", program)).splitlines() == ["All done."] * 2
    assert [bool(body.get("stream")) for body in backend.seen] == [False, False, True, True]
    for body in backend.seen[1::2]:
        turn = first_turn(body)
        assert (turn.get("reasoning", ""), tool_results(body)) == (thought, ["sunny in Paris"])
        assert turn["tool_calls"][0]["extra_content"] == STATE
