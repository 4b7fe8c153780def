"""The second call after a cut: choosing it, asking for it, and making it read as the same reply."""

from collections.abc import Sequence
from dataclasses import dataclass

from proxy.core.codec import Json
from proxy.core.events import Chunk, CutReason
from proxy.core.fields import count_at, drop
from proxy.dialects.wire import Wire
from proxy.reasoning.continuing.forms import Form
from proxy.reasoning.estimate import prompt_tokens
from proxy.reasoning.planning.budget import SPELLINGS
from proxy.reasoning.planning.plan import Plan
from proxy.reasoning.planning.spelling import cap_fields
from proxy.reasoning.think_tags import Style

_ESTIMATE_MAY_BE_SHORT_BY = 1.15
_ROOM_FOR_THE_FORM = 32  # tokens, for the closing line and the tags
_SHORTEST_PAUSE_S = 0.1
_TOKENS_TO_NOTICE_A_HANG_UP = 3


@dataclass(frozen=True, slots=True)
class Options:
    """What a backend offers for a second call."""

    forms: Sequence[Form] = ()
    context: int | None = None  # its size in tokens, if a longer prompt would lose messages silently
    wire: Wire | None = None  # how it must be sent, if not as the first call was


@dataclass(frozen=True, slots=True)
class Handover:
    """A cut: why it is made, and the thought that the answering call is given."""

    reason: CutReason
    thought: str
    thought_tokens: int
    last_words: str  # the closing line, or a peek's cue and answer; the client does not see them


def pause_before_second_call(plan: Plan, seconds_per_token: float) -> float:
    """A backend notices a hang-up when it writes the next tokens, so a slow one needs longer."""
    pause = max(_SHORTEST_PAUSE_S, _TOKENS_TO_NOTICE_A_HANG_UP * seconds_per_token)
    return min(pause, plan.dialect.notices_hang_up_within)


def suits(form: Form, plan: Plan) -> bool:
    """Whether the answer would still obey the request's `response_format` and tools."""
    body, dialect = plan.body, plan.dialect
    forces_a_call = body.get("tools") and body.get("tool_choice") not in (None, "auto", "none")
    if form.thinking == "left" and (
        (plan.has_format and dialect.format_needs_thinking_off)
        or (forces_a_call and dialect.tool_choice_needs_thinking_off)
    ):
        return False
    return form.allows_tools or not body.get("tools") or body.get("tool_choice") == "none"


def fits(plan: Plan, thought_tokens: int, context: int | None) -> bool:
    """Whether the question would survive. Such a backend drops the oldest messages first."""
    if context is None:
        return True
    messages = plan.body["messages"]
    asked_at = max((at for at, message in enumerate(messages) if message.get("role") == "user"), default=0)
    needed = [m for at, m in enumerate(messages) if at >= asked_at or m.get("role") == "system"]
    prompt = prompt_tokens(plan.body | {"messages": needed}) * _ESTIMATE_MAY_BE_SHORT_BY
    return prompt + thought_tokens + _ROOM_FOR_THE_FORM <= context


def second_request(plan: Plan, form: Form, cut: Handover, style: Style, spent: int) -> Json:
    body = later_request(plan, spent)
    if (running := plan.dialect.running_count) and running.switch in plan.added:
        drop(body, running.switch)
    return form.request(body, cut.thought + cut.last_words, style, plan.dialect)


def later_request(plan: Plan, spent: int) -> Json:
    """The planned request again, with no budget, and with `spent` tokens off its cap."""
    dialect, body = plan.dialect, dict(plan.body)
    for path in filter(None, [*SPELLINGS, *dialect.budget_fields, dialect.closing_line_field]):
        drop(body, path)
    if plan.cap:
        for name in filter(lambda name: body.get(name) is not None, cap_fields(dialect)):
            body[name] = max(1, min(count_at(body, name) or plan.cap, plan.cap) - spent)
    if least := count_at(body, "min_tokens"):
        body["min_tokens"] = max(0, least - spent)
    return body


def stitch(chunk: Chunk, head: Json) -> None:
    """Give a chunk of the second call the first call's identity, and no second role or prompt."""
    chunk.body.update(head)
    chunk.body.pop("prompt_token_ids", None)
    chunk.raw = None
    for delta in chunk.deltas:
        delta.choice.pop("prompt_token_ids", None)
        if head:
            delta.message.pop("role", None)


def keep_only_the_answer(chunk: Chunk) -> None:
    """Remove the empty think block with which a model may open its answer."""
    for delta in chunk.deltas:
        delta.reasoning = ""  # or a rule that is already spent would end the reply at it
        if type(delta.message.get("content")) is str:
            delta.message["content"] = delta.text


def without_ending(chunk: Chunk) -> Chunk | None:
    """What is left of one of a call's last chunks, if the reply is to go on after it."""
    chunk.raw = chunk.usage = None
    chunk.body.pop("usage", None)
    for delta in chunk.deltas:
        delta.finish = delta.choice["finish_reason"] = None
        for name in ("usage", "stop_reason", "matched_stop", "native_finish_reason"):
            delta.choice.pop(name, None)
    return chunk if any(delta.reasoning or delta.message.get("content") for delta in chunk.deltas) else None


def remove_running_count(chunk: Chunk, plan: Plan, *, is_first_call: bool) -> None:
    """Remove it if the client did not ask for it. On a later call, it would cover only that call."""
    running = plan.dialect.running_count
    unwanted = running and (not is_first_call or running.switch in plan.added)
    if running and unwanted and chunk.deltas and not chunk.whole and running.container in chunk.body:
        del chunk.body[running.container]
        chunk.raw = None
