"""What a backend's reply means. Every client protocol is written from these."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Literal, Protocol, TypeVar

from proxy.core.codec import Json
from proxy.core.errors import ApiError
from proxy.core.frame_shape import FrameShape, TokenPath

# Each from best to worst.
Status = Literal["completed", "incomplete", "failed"]
CountSource = Literal["backend", "tokenizer", "estimate"]
BudgetOutcome = Literal["within", "cut", "overrun", "unenforced"]
CutReason = Literal["budget", "loop", "time", "no_answer", "sure"]
WhySkipped = Literal["backend", "request", "model"]
WhyLowered = Literal["busy", "quota"]

Rank = TypeVar("Rank")

REASONING_FIELDS = ("reasoning_content", "reasoning")
BLOCK_FIELDS = ("reasoning_details", "thinking_blocks")  # lists of reasoning blocks, which may be signed


@dataclass(slots=True)
class ToolCallPart:
    """A piece of a tool call."""

    index: int | None
    id: str
    name: str
    arguments: str
    raw: Json


@dataclass(slots=True)
class Delta:
    """What one chunk adds to one choice. `choice` and `message` are the backend's own objects."""

    index: int
    choice: Json
    message: Json
    reasoning: str = ""
    text: str = ""
    finish: str | None = None
    refusal: str = ""
    tool_calls: Sequence[ToolCallPart] = ()

    @property
    def ends_reasoning(self) -> bool:
        return bool(self.finish or self.tool_calls or self.refusal or self.text.strip())


@dataclass(slots=True)
class Chunk:
    """One event of a backend's stream, or the `whole` of a reply that did not stream.

    Whoever edits `body` sets `raw` to None, so that the chunk is encoded anew.
    """

    body: Json
    raw: bytes | None
    deltas: list[Delta]
    usage: Json | None = None
    whole: bool = False
    awaits_report: bool = False  # the reply may turn out to have been cut, which its last chunk should say
    # If it holds one plain token: that, where it is, the field of its running count, and the shape of
    # the frame as the backend sent it. reasoning/watching/repeats.py explains their use.
    token: str = ""
    token_path: TokenPath = ()
    count_key: str | None = None
    shape: FrameShape | None = None


@dataclass(slots=True, frozen=True)
class Ending:
    status: Status
    reason: str | None = None
    error: ApiError | None = None
    # The backend stopped mid-token, so its last tool call is suspect even if it parses.
    abrupt: bool = False

    def fields(self) -> Json:
        return {
            "status": self.status,
            "incomplete_details": {"reason": self.reason} if self.reason else None,
            "error": self.error.failure() if self.error else None,
        }


@dataclass(slots=True, frozen=True)
class Cut:
    by: Literal["thinkgate", "backend"]
    reason: CutReason


@dataclass(slots=True, frozen=True)
class SureReport:
    """What `stop_when_sure` did for one reply, or why it was `skipped`."""

    peeks: int = 0
    peek_tokens: int = 0
    confidence: float | None = None  # the last peek's
    skipped: WhySkipped | None = None

    def fields(self) -> Json:
        if self.skipped:
            return {"skipped": self.skipped}
        confidence = self.confidence and round(self.confidence, 6)
        return {"peeks": self.peeks, "peek_tokens": self.peek_tokens, "confidence": confidence}


@dataclass(slots=True)
class Outcome:
    """How a reply ended and what it used. `usage` has the shape of chat completions."""

    ending: Ending
    upstream_id: str | None = None
    usage: Json | None = None
    usage_repaired: bool = False
    source: CountSource | None = None
    budget: int | None = None
    budget_outcome: BudgetOutcome | None = None
    cut: Cut | None = None
    sure: SureReport | None = None
    is_unanswered: bool = False  # it reasoned, and ended with no answer and no tool call
    budget_lowered: WhyLowered | None = None

    @property
    def intervened(self) -> bool:
        return self.usage_repaired or self.budget is not None or bool(self.cut or self.sure)

    def report(self) -> Json:
        """The `thinkgate` object of a reply."""
        return {
            "upstream_id": self.upstream_id,
            "reasoning_tokens_source": self.source,
            "budget": self.budget,
            "budget_outcome": self.budget_outcome,
            **({"budget_lowered": self.budget_lowered} if self.budget_lowered else {}),
            **({"cut": {"by": self.cut.by, "reason": self.cut.reason}} if self.cut else {}),
            **({"sure": self.sure.fields()} if self.sure else {}),
        }


def worst(values: Sequence[Rank], best_to_worst: Sequence[Rank]) -> Rank | None:
    return next((rank for rank in reversed(best_to_worst) if rank in values), None)


def identity(body: Json) -> Json:
    """The fields that every chunk of one reply repeats."""
    return {key: value for key, value in body.items() if key in ("id", "created", "model")}


def own_chunk(
    head: Json, index: int, message: Json, reasoning: str = "", text: str = "", finish: str | None = None
) -> Chunk:
    """A chunk of thinkgate's making."""
    choice = {"index": index, "delta": message, "finish_reason": finish}
    body = {**head, "object": "chat.completion.chunk", "choices": [choice]}
    return Chunk(body, None, [Delta(index, choice, message, reasoning, text, finish)])


# Makes the client's bytes for one more token. It is given the frame's running count as JSON (empty if
# it has none), the token as a JSON string, and the token as text.
Repeater = Callable[[bytes, bytes, str], bytes]


class Writer(Protocol):
    """A client protocol's side of a reply. Each method returns the bytes to send now."""

    keeps_reply: bool  # it keeps the text until the end, so the reply's size has to be bounded

    def write(self, chunk: Chunk) -> bytes: ...

    def comment(self, raw: bytes) -> bytes:
        """Take a frame with no data, such as a backend's ping."""

    def repeater(self, chunk: Chunk) -> Repeater | None:
        """A shortcut, if any, for chunks that differ from the one just written only in their token.

        The chunk has one delta, and that holds only reasoning, only text, or only arguments of one call.
        """
