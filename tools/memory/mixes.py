"""The mixes of requests. Each tries to make a worker take more than `max_memory`."""

import gzip
import json

from tests.support.wire import BATCH, CHAT, HI, RESPONSES
from tools.memory.clients import head, on_socket, post

MESSAGES = "/v1/messages"
MIB = 2**20
MAX_MEMORY_MIB = 256
LARGE = 15 * MIB  # nearly the `max_body_bytes` that follows from it
STREAMS = 1200  # nearly its `max_requests`
MIXES = {}


def mix(*expected, is_narrow=False):
    """A mix has measured nothing unless its clients end up with each of the `expected` statuses."""

    def register(function):
        MIXES[function.__name__] = function, set(expected), is_narrow
        return function

    return register


def body(**fields):
    return json.dumps({"model": "m", **fields}, separators=(",", ":")).encode()


def chat(text="hi", **fields):
    return body(messages=[{"role": "user", "content": text}], **fields)


def text(size=LARGE, start=""):
    return start + "x" * size


def nested_objects(values):
    """An object with one key that no other has is the costliest kind of value."""
    keys = iter(range(values))
    towers = []
    for _ in range(values // 101):
        tower = {}
        for _ in range(100):
            tower = {f"{next(keys):x}": tower}
        towers.append(tower)
    return towers


def costliest_to_parse():
    """Half an emoji sends a body through the standard library's parser, and a whole one makes it wide."""
    return post(CHAT, chat(text(LARGE // 4, "\ud83d @")).replace(b"@", "🌍".encode()))


@mix("200")
async def one_small_request(clients):
    await clients.send(post(CHAT, chat(), "whole"))


@mix("waiting", "503")
async def large_bodies(clients):
    await clients.fill(post(CHAT, chat(text(), thinking_budget=9)))


@mix("503")
async def large_bodies_at_once(clients):
    await clients.send(post(CHAT, chat(text(), thinking_budget=9)), 40)


@mix("503")
async def compressed_bodies(clients):
    request = post(CHAT, gzip.compress(chat(text(), thinking_budget=9), 1), Content_Encoding="gzip")
    await clients.send(request, 20)


@mix("waiting", "503")
async def wide_text(clients):
    await clients.fill(post(CHAT, chat(text(LARGE // 3, "🌍"), thinking_budget=9)))


@mix("waiting", "503")
async def half_an_emoji(clients):
    await clients.fill(costliest_to_parse())


@mix("waiting", "503")
async def many_values(clients):
    await clients.fill(post(CHAT, chat(extra=nested_objects(200_000), thinking_budget=9)))


@mix("waiting", "503")
async def responses_items(clients):
    await clients.fill(post(RESPONSES, body(input=[{"role": "user", "content": "ab"}] * 100_000)))


@mix("200", "503")
async def responses_echo(clients):
    """A Response repeats its instructions in three events, and in the store."""
    await clients.fill(
        post(RESPONSES, body(input="hi", instructions=text(LARGE // 2), stream=True), "finished")
    )


@mix("waiting", "503")
async def responses_wide_parts(clients):
    """Parts are joined into one string, which the one emoji makes wide."""
    parts = [{"type": "input_text", "text": each} for each in ("🌍", text(LARGE // 3))]
    await clients.fill(post(RESPONSES, body(input=[{"role": "user", "content": parts}], instructions="a")))


@mix("waiting", "503")
async def messages_tool_input(clients):
    """A call's input is encoded as a string, and that is escaped once more on its way to the backend."""
    call = {"type": "tool_use", "id": "a", "name": "f", "input": {"text": '"' * (LARGE // 2)}}
    result = {"type": "tool_result", "tool_use_id": "a", "content": "ok"}
    turns = [HI, {"role": "assistant", "content": [call]}, {"role": "user", "content": [result]}]
    await clients.fill(post(MESSAGES, body(messages=turns, max_tokens=9)))


@mix("200", "503")
async def stored_responses(clients):
    stored = await clients.answered(RESPONSES, body(input="hi", instructions=text(LARGE // 2)))
    await clients.send([head(f"{RESPONSES}/{stored['id']}", 0, "GET")], 20)


@mix("waiting", "503")
async def stored_chains(clients):
    last = None
    for _ in range(6):
        last = (await clients.answered(RESPONSES, body(input=text(LARGE // 6), previous_response_id=last)))[
            "id"
        ]
    await clients.send(post(RESPONSES, body(input="hi", previous_response_id=last)), 20)


@mix("waiting", "503")
async def stored_references(clients):
    """Each small reference becomes a copy of a stored item."""
    stored = await clients.answered(RESPONSES, body(input="hi"), f"finished {MIB} 1")
    references = [{"type": "item_reference", "id": stored["output"][0]["id"]}] * 10
    await clients.fill(post(RESPONSES, body(input=references)), most=60)


@mix("200", "503")
async def whole_replies(clients):
    await clients.fill(post(RESPONSES, body(input="hi"), f"whole {LARGE // 3} 1"))


@mix("200")
async def wide_streamed_responses(clients):
    """The ending of a Response repeats its whole text in four events."""
    await clients.fill(post(RESPONSES, body(input="hi"), "wide 100000 50"), most=12)


@mix("waiting")
async def folded_tokens(clients):
    """Each short token that a fold keeps is an object of its own."""
    await clients.send(post(CHAT, chat(thinking_budget=9), "unfinished 2 50000"), 20)


@mix("waiting", "503")
async def folded_logprobs(clients):
    await clients.fill(post(CHAT, chat(thinking_budget=9), "logprobs 2000 15"), most=60)


@mix("200")
async def long_reasoning(clients):
    """A chat stream is not held, but its reasoning is kept, to be counted at the end."""
    await clients.send(post(CHAT, chat(stream=True, include_reasoning=False), "reasoning 4 50000"), 40)


@mix("101")
async def socket_messages(clients):
    message = body(type="response.create", input="hi", instructions=text(LARGE // 2), store=False)
    await clients.fill(on_socket(message), most=10)


@mix("101")
async def unfinished_socket_messages(clients):
    await clients.send(on_socket(b" " * 140_000, missing=MIB), 8000)


@mix("waiting")
async def batch_with_a_large_field(clients):
    """The field is sent with each conversation."""
    await clients.fill(post(BATCH, body(messages=[[HI]] * 1024, extra=text(LARGE // 4))))


@mix("waiting")
async def batch_with_many_fields(clients):
    await clients.fill(post(BATCH, body(messages=[[HI]] * 1024, **{f"k{n}": 0 for n in range(50_000)})))


@mix("waiting")
async def many_batches(clients):
    await clients.fill(post(BATCH, body(messages=[[HI]] * 1024)), step=100, most=1000)


@mix("200", is_narrow=True)
async def stalled_readers(clients):
    await clients.send(post(CHAT, chat(stream=True), "unfinished 8000 1000"), STREAMS)


@mix("200")
async def unfinished_events(clients):
    request = post(CHAT, chat(stream=True), f"unfinished-event {15 * MIB} 1")
    await clients.send(request, 300)


@mix("waiting")
async def unfinished_errors(clients):
    await clients.send(post(CHAT, chat(), f"unfinished-error {MIB // 2} 1"), 1000)


@mix("waiting", "503")
async def stalled_uploads(clients):
    await clients.send([head(CHAT, LARGE), b" " * 140_000], STREAMS)


@mix("waiting", is_narrow=True)
async def relayed_uploads(clients):
    """The backend reads nothing."""
    await clients.send([head("/v1/files", LARGE, X_Reply="deaf"), b" " * LARGE], 300)


@mix("200")
async def idle_connections(clients, count=16_000):
    headers = {f"X_{n}": "x" * 120 for n in range(120)}
    await clients.send([head("/healthz", 0, "GET", **headers)], count)


@mix("200")
async def large_heads(clients):
    """Health checks need no key and take no place among the running requests."""
    headers = {f"X_{n}": "x" * 8000 for n in range(120)}
    await clients.fill([head("/healthz", 0, "GET", **headers)], step=25, most=2500)


@mix("closed")
async def pipelined_heads(clients):
    """These requests wait behind one that never ends."""
    waiting = head("/healthz", 0, "GET", **{f"X_{n}": "x" * 8000 for n in range(120)})
    await clients.send([*post(CHAT, chat()), waiting * 30], 100)


@mix("200")
async def heads_behind_health_checks(clients):
    """Each read holds a whole request and the start of another."""
    unfinished = head("/healthz", 0, "GET", **{f"X_{n}": "x" * 8000 for n in range(7)})[:-2]
    await clients.send([head("/healthz", 0, "GET") + unfinished], 8000)


@mix("200")
async def unread_bodies(clients):
    await clients.send([head("/healthz", 60_000, "GET") + b" " * 60_000], 8000)


@mix("400", "413")
async def refused_requests(clients):
    for request in (
        post(CHAT, chat(text(), thinking_budget=-5)),
        post(CHAT, b"[" + b"0," * (LARGE // 2)),
        post(CHAT, gzip.compress(b" " * 2 * LARGE, 1), Content_Encoding="gzip"),
        post(RESPONSES, body(input=[1] * 990_000)),
    ):
        for _ in range(3):
            await clients.send(request, 3)


@mix("200", "503", is_narrow=True)
async def everything(clients):
    """The costliest of each kind at once."""
    await stalled_readers(clients)
    await idle_connections(clients, 7500)
    for _ in range(7):
        await clients.send(post(CHAT, chat(text(), thinking_budget=9)))
    await clients.send(costliest_to_parse())
