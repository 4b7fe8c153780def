"""The pure pipeline, driven by hand: a request and a backend's bytes in, a client's bytes out."""

from dataclasses import dataclass

from proxy.core.events import Outcome
from proxy.core.fields import read_fields
from proxy.dialects.known import DIALECTS
from proxy.protocols.chat.fold import ChatFold
from proxy.protocols.chat.request import ChatFields
from proxy.protocols.chat.stream import ChatStream
from proxy.protocols.responses.request import read_response_request, translate
from proxy.protocols.responses.resource import new_response
from proxy.protocols.responses.writer import ResponseWriter
from proxy.reasoning.budget import BudgetPolicy
from proxy.reasoning.generation import Generation
from proxy.reasoning.plan import make_plan
from tests.support.wire import HI, events_in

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


def plan(dialect="generic", policy=None, refused=(), **fields):
    request = {"model": "m", "messages": [HI], **fields}
    return make_plan(request, DIALECTS[dialect], BudgetPolicy(**policy or {}), set(refused))


def drive(planned, writer, replies, tokenizer=None):
    """Each reply is a list of reads from an event stream, or the bytes of one JSON body."""
    generation, sent, out = Generation(planned, writer, 1 << 24), [planned.body], b""
    for reply in replies:
        if isinstance(reply, bytes):
            out += generation.feed_whole(reply)
        else:
            for data in reply:
                out += b"" if generation.stopped else generation.feed(data)
            out += b"" if generation.stopped else generation.feed_end()
        if not generation.cut or len(sent) == 2:
            break
        request, closing = generation.resume()
        sent.append(request)
        out += closing
    out += generation.flush()
    settlement = generation.settlement()
    counted = {text: tokenizer(text) for text in settlement.uncounted()} if tokenizer else {}
    return Transcript(sent, settlement.outcome(counted), out)


def chat(
    *replies, dialect="generic", policy=None, tokenizer=None, terminal_event=False, stream=True, **fields
):
    if stream:
        fields = {"stream": True, "stream_options": {"include_usage": True}, **fields}
    read = read_fields(ChatFields, {"model": "m", "messages": [HI], **fields})
    writer = ChatStream(read, terminal_event) if stream else ChatFold(read.hides_reasoning)
    transcript = drive(plan(dialect, policy, **fields), writer, replies, tokenizer)
    if stream:
        transcript.raw += writer.finish(transcript.outcome)
    else:
        transcript.raw, transcript.body = (
            writer.encoded(transcript.outcome),
            writer.completion(transcript.outcome),
        )
    return transcript


def translated(dialect="vllm", **fields):
    body = {"model": "m", "input": "hi", **fields}
    read = read_response_request(body)
    request, toolbox = translate(body, read, [], read.input or [], DIALECTS[dialect])
    return body, read, plan(dialect, **request), toolbox


def respond(*replies, dialect="generic", stream=True, **fields):
    body, read, planned, toolbox = translated(dialect, stream=stream, **fields)
    writer = ResponseWriter(new_response(RESPONSE_ID, 1, body, read, False), read, toolbox)
    transcript = drive(planned, writer, replies)
    transcript.body = writer.conclude(transcript.outcome, 2)
    transcript.raw += writer.finish(transcript.body)
    return transcript


def count_words(text):
    return len(text.split())
