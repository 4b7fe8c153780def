"""The pure pipeline, driven by hand: a request and a backend's bytes in, a client's bytes out."""

import time
from dataclasses import dataclass
from unittest import mock

import pytest

from proxy.core.errors import ApiError
from proxy.core.events import Outcome
from proxy.core.fields import read_fields
from proxy.dialects.known import DIALECTS
from proxy.protocols.chat.fold import ChatFold
from proxy.protocols.chat.request import ChatFields
from proxy.protocols.chat.stream import ChatStream
from proxy.protocols.responses.request import read_response_request, translate
from proxy.protocols.responses.resource import new_response
from proxy.protocols.responses.writer import ResponseWriter
from proxy.reasoning import drive as loop
from proxy.reasoning.continuing.continuation import Options
from proxy.reasoning.continuing.forms import usual_forms
from proxy.reasoning.generation import Generation
from proxy.reasoning.planning.budget import BudgetPolicy
from proxy.reasoning.planning.plan import make_plan
from proxy.reasoning.watching.shortcut import Shortcut
from tests.support.wire import HI, events_in

CLOSING = BudgetPolicy().closing_line
RESPONSE_ID = "resp_" + "0" * 40


@dataclass
class Transcript:
    sent: list  # the requests that the backend got
    outcome: Outcome
    raw: bytes
    body: dict | None = None

    @property
    def events(self):
        return events_in(self.raw)


def plan(dialect="generic", policy=None, refused=(), translated=False, **fields):
    request = {"model": "m", "messages": [HI], **fields}
    return make_plan(request, DIALECTS[dialect], BudgetPolicy(**policy or {}), set(refused), translated)


class ScriptedLink:
    """Each reply is a list of reads from an event stream, the bytes of one JSON body, or an ApiError."""

    def __init__(self, replies, tokenizer, offered):
        self.replies, self.tokenizer, self.offered = list(replies), tokenizer, offered
        self.sent, self.out = [], bytearray()

    async def send(self, request):
        self.sent.append(request)
        reply = self.replies.pop(0)
        if isinstance(reply, ApiError):
            raise reply
        self.reply = reply if isinstance(reply, bytes) else iter(reply)

    async def read(self, generation):
        if isinstance(self.reply, bytes):
            return self.write(generation.feed_whole(self.reply))
        for data in self.reply:
            self.write(generation.feed(data))
            if generation.stopped:
                return None
        return self.write(generation.feed_end())

    async def options(self, generation):
        """By default, the dialect's usual form alone."""
        plan = generation.plan
        return self.offered or Options(
            usual_forms(plan.dialect, generation.style)[:1] if plan.policy.cuts else ()
        )

    def hang_up(self):
        pass

    def write(self, data):
        self.out += data

    async def count(self, texts):
        return {text: self.tokenizer(text) for text in texts} if self.tokenizer else {}


def run_now(coroutine):
    """The result of a coroutine that never has to wait."""
    with pytest.raises(StopIteration) as stop:
        coroutine.send(None)
    return stop.value.value


def drive(planned, writer, replies, tokenizer=None, offered=None, clock=time.monotonic):
    link = ScriptedLink(replies, tokenizer, offered)
    outcome = run_now(loop.drive(Generation(planned, writer, 1 << 24, clock=clock), link))
    return Transcript(link.sent, outcome, bytes(link.out))


def chat(
    *replies,
    dialect="generic",
    policy=None,
    tokenizer=None,
    terminal_event=False,
    stream=True,
    offered=None,
    **fields,
):
    if stream:
        fields = {"stream": True, "stream_options": {"include_usage": True}, **fields}
    read = read_fields(ChatFields, {"model": "m", "messages": [HI], **fields})
    writer = ChatStream(read, terminal_event) if stream else ChatFold(read.hides_reasoning)
    transcript = drive(plan(dialect, policy, **fields), writer, replies, tokenizer, offered)
    if stream:
        transcript.raw += writer.finish(transcript.outcome)
    else:
        transcript.raw, transcript.body = (
            writer.finish(transcript.outcome),
            writer.completion(transcript.outcome),
        )
    return transcript


def translated(dialect="vllm", **fields):
    body = {"model": "m", "input": "hi", **fields}
    read = read_response_request(body)
    request, toolbox = translate(body, read, [], read.input or [], DIALECTS[dialect])
    return body, read, plan(dialect, translated=True, **request), toolbox


def respond(*replies, dialect="generic", stream=True, **fields):
    body, read, planned, toolbox = translated(dialect, stream=stream, **fields)
    writer = ResponseWriter(new_response(RESPONSE_ID, 1, body, read, False), read, toolbox)
    transcript = drive(planned, writer, replies)
    transcript.body = writer.conclude(transcript.outcome, 2)
    transcript.raw += writer.finish(transcript.body)
    return transcript


def count_words(text):
    return len(text.split())


def without_shortcut():
    """In this context, every frame goes the full way."""
    return mock.patch.object(Shortcut, "find_shape", lambda *_: None)
