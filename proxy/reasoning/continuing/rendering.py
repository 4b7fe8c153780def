"""The prompt that a server renders for a request, and judging a second call by it."""

import re
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from typing import Literal

from proxy.core.codec import Json
from proxy.core.fields import get
from proxy.dialects.dialect import RenderRoute
from proxy.reasoning.estimate import text_tokens
from proxy.reasoning.think_tags import Tags

Post = Callable[[str, Json], Awaitable[Json]]  # from a path and a body to the reply; raises ApiError
CANNOT_RENDER = (400, 404, 405, 422, 501)  # statuses that waiting will not cure

Fault = Literal[
    "is refused", "loses the thought", "makes the model think again", "leaves no turn to answer in"
]

_MARKER = re.compile(r"<[^<>\s]+>|\[/?[A-Z_]+\]")  # a special token, as templates write them
_ENDS_A_TURN = re.compile(
    r"im_end|eot|:eos>|end.of.(turn|sentence|text)|<turn\|>|<\|end\|>|</s>|\|return\|", re.IGNORECASE
)
# Gemma 4 thinks only if this is in its system prompt, so its turn can open alike with thinking on and off.
_ASKS_FOR_THINKING = "<|think|>"
# Once gpt-oss is in its final channel, it cannot go back to the one for tool calls.
_FINAL_CHANNEL = "<|channel|>final"


@dataclass(frozen=True, slots=True)
class Judgement:
    fault: Fault | None = None
    odd: bool = False  # a doubled, unpaired or misplaced think tag, which a model may stumble over
    keeps_start: bool = True  # the prompt begins as the first call's did, so the server's cache serves it
    added_tokens: int = 0
    allows_tools: bool = True


async def render(post: Post, route: RenderRoute, request: Json) -> str:
    """The prompt for a chat request, or "" if the reply has none."""
    body = {key: value for key, value in request.items() if key not in route.omits}
    reply = await post(route.path, body | dict(route.options))
    if route.detokenize:
        tokens = {"model": request["model"], "tokens": reply.get("tokens"), "skip_special_tokens": False}
        reply = await post(route.detokenize, tokens)
    prompt = get(reply, route.prompt_at)
    return prompt if isinstance(prompt, str) else ""


def judge(first: str, second: str, question: str, thought: str, known: Sequence[Tags]) -> Judgement:
    """`first` is the prompt for `question` alone, and `second` the one that should go on from `thought`."""
    start, _, first_ending = first.rpartition(question)
    # A system prompt may mention the tags, so only what follows the question counts.
    second_start, _, turn = second.rpartition(question)
    before, found, after = turn.partition(thought.strip())
    if not found:
        return Judgement("loses the thought")
    opens_new_turn = bool(first_ending.strip()) and after.rstrip().endswith(_reply_header(first_ending))
    switched_off = _ASKS_FOR_THINKING in start and _ASKS_FOR_THINKING not in second_start
    leaves_tag_open = any(turn.rfind(pair.opening) > turn.rfind(pair.closing) for pair in known)
    if leaves_tag_open or (opens_new_turn and not switched_off):
        return Judgement("makes the model think again")
    last_marker = "".join(_MARKER.findall(after)[-1:])
    if after.rstrip().endswith(last_marker) and _ENDS_A_TURN.search(last_marker):
        return Judgement("leaves no turn to answer in")
    around = before + _rest_of_message(after, known)
    counts = [(around.count(pair.opening), around.count(pair.closing)) for pair in known]
    tags = [count for count in counts if any(count)]
    # In a finished turn or in the final channel, a think block reads as part of an answer.
    in_an_answer = opens_new_turn or _FINAL_CHANNEL in before
    return Judgement(
        odd=bool(tags) and (in_an_answer or tags != [(1, 1)]),
        keeps_start=second.startswith(start + question),
        added_tokens=_tokens(second) - _tokens(first) - _tokens(thought),
        allows_tools=_FINAL_CHANNEL not in turn.rpartition("<|start|>")[2],
    )


def tags_in(prompts: Sequence[str], known: Sequence[Tags]) -> Tags | None:
    """The pair of think tags that a template writes, if it shows one."""
    return next((pair for pair in known for prompt in prompts for tag in pair if tag in prompt), None)


def _reply_header(first_ending: str) -> str:
    """What opens the assistant's turn. Before it may stand a marker that ends only a user's."""
    ending = first_ending.strip()
    marker = _MARKER.match(ending)
    return (marker and _ENDS_A_TURN.search(marker[0]) and ending[marker.end() :].strip()) or ending


def _rest_of_message(after: str, known: Sequence[Tags]) -> str:
    """Up to the first marker that is no think tag. Any tags in a later turn are the template's own."""
    others = (found for found in _MARKER.finditer(after) if not any(found[0] in pair for pair in known))
    return after[: next((found.start() for found in others), None)]


def _tokens(prompt: str) -> int:
    return text_tokens(_MARKER.sub("§", prompt))
