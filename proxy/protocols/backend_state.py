"""What a backend sends with a reply and needs back on the next turn, such as signatures of its reasoning.

The client's protocol has no fields for this state, so it travels as one opaque string, which the client
replays with the reasoning. The string is encoded, not encrypted. A reply may have several such strings,
each holding what came since the one before.
"""

import base64
from dataclasses import dataclass, field
from typing import Any

import orjson

from proxy.core.codec import Json, dumps_for_backend
from proxy.core.events import BLOCK_FIELDS
from proxy.core.tool_calls import ToolCall

_PREFIX = "thinkgate.state.1."
_LONGEST_ENCODED = 4 * 2**20
# For each type of block that streams in fragments, this is the field that grows.
_GROWING_FIELD = {"reasoning.text": "text", "reasoning.summary": "summary", "thinking": "thinking"}


@dataclass(slots=True)
class _Block:
    fields: Json
    pieces: list[str] = field(default_factory=list)

    def is_continued_by(self, fragment: Json, text: str) -> bool:
        if fragment["type"] != self.fields.get("type"):
            return False
        if self.fields.get("id") and fragment.get("id") and fragment["id"] != self.fields["id"]:
            return False
        # A signature covers the text before it, so new text or another signature begins a new block.
        signature, next_signature = self.fields.get("signature"), fragment.get("signature")
        return not signature or next_signature == signature or not (text or next_signature)

    def whole(self) -> Json:
        text = "".join(self.pieces)
        return self.fields | {_GROWING_FIELD[self.fields["type"]]: text} if text else self.fields


class Blocks:
    """A list of reasoning blocks, put together as a reply that did not stream would have held it."""

    def __init__(self) -> None:
        self._blocks: list[_Block] = []
        self._latest: dict[int | None, _Block] = {}  # The keys are the blocks' indexes.

    def add(self, entry: Json, *, may_continue: bool) -> None:
        index = entry.get("index") if isinstance(entry.get("index"), int) else None
        block, text = self._latest.get(index), _growing_text(entry)
        if may_continue and block and text is not None and block.is_continued_by(entry, text):
            block.fields |= {key: new for key, new in entry.items() if new and not block.fields.get(key)}
        else:
            block = self._latest[index] = _Block(dict(entry))
            self._blocks.append(block)
        if text:
            block.pieces.append(text)

    def whole(self) -> list[Json]:
        return [block.whole() for block in self._blocks]


class BackendState:
    """The state of one assistant turn, or of a stretch of one."""

    def __init__(self) -> None:
        self._blocks: dict[str, Blocks] = {}
        self.extra_content: Json = {}  # The keys are the ids by which the client knows the calls.
        self.empty_reasoning = False

    def add_blocks(self, message: Json, *, fragments: int | None) -> None:
        """Take a message's blocks. The first `fragments` of a list, or all if None, may continue a block."""
        for name in BLOCK_FIELDS:
            entries = message.get(name)
            for position, entry in enumerate(entries if isinstance(entries, list) else ()):
                if isinstance(entry, dict):
                    if name not in self._blocks:
                        self._blocks[name] = Blocks()
                    self._blocks[name].add(entry, may_continue=fragments is None or position < fragments)

    def block_fields(self) -> Json:
        return {name: blocks.whole() for name, blocks in self._blocks.items()}

    def encoded(self) -> str | None:
        state = self.block_fields()
        if self.extra_content:
            state["extra_content"] = self.extra_content
        if self.empty_reasoning:
            state["empty_reasoning"] = True
        return _PREFIX + base64.urlsafe_b64encode(dumps_for_backend(state)).decode() if state else None

    def add_encoded(self, encoded: str) -> None:
        """Take a string that a client replayed. One that is foreign, damaged or too long adds nothing."""
        state = _decode(encoded)
        # A block's signature may have come after the previous string went out.
        self.add_blocks(state, fragments=1)
        if isinstance(state.get("extra_content"), dict):
            self.extra_content |= state["extra_content"]
        self.empty_reasoning |= state.get("empty_reasoning") is True


class StateCollector:
    """Gathers the state of a reply while it is being written."""

    def __init__(self, shows_reasoning: bool) -> None:
        self._unsent = BackendState()
        # The state may hold the reasoning's text. If that is hidden, only a tool call justifies sending it.
        self._may_send = shows_reasoning
        self._extra_content: Json = {}
        self._uses_reasoning_content = False
        self.reasoning_comes_back = False

    @staticmethod
    def has_blocks(message: Json) -> bool:
        return any(map(message.get, BLOCK_FIELDS))

    def add_message(self, message: Json, whole: bool) -> None:
        self._uses_reasoning_content |= isinstance(message.get("reasoning_content"), str)
        if self.has_blocks(message):
            self._unsent.add_blocks(message, fragments=0 if whole else None)

    def add_call(self, call_id: str, call: ToolCall) -> None:
        """Take a call that the client knows as `call_id`. A second time adds only what has changed."""
        self._may_send = True
        extra = call.extras.get("extra_content")
        if extra != self._extra_content.get(call_id):
            self._extra_content[call_id] = self._unsent.extra_content[call_id] = extra
        if self._uses_reasoning_content and not self.reasoning_comes_back:
            # DeepSeek refuses a turn that has calls and no `reasoning_content`, but takes an empty one.
            self._unsent.empty_reasoning = self.reasoning_comes_back = True

    def take(self) -> str | None:
        """The state that has come since the last time, encoded, if there is any."""
        if not self._may_send:
            return None
        unsent, self._unsent = self._unsent, BackendState()
        return unsent.encoded()


def _growing_text(entry: Json) -> str | None:
    """The text that an entry adds to its block, or None if blocks of its kind always come whole."""
    kind = entry.get("type")
    if not isinstance(kind, str) or kind not in _GROWING_FIELD:
        return None
    text = entry.get(_GROWING_FIELD[kind]) or ""
    return text if isinstance(text, str) else None


def _decode(encoded: str) -> Json:
    if not encoded.startswith(_PREFIX) or len(encoded) > _LONGEST_ENCODED:
        return {}
    try:
        state: Any = orjson.loads(base64.urlsafe_b64decode(encoded.removeprefix(_PREFIX)))
        orjson.dumps(state)  # This fails if the state is nested too deeply to be sent on.
    except (ValueError, orjson.JSONEncodeError):
        return {}
    return state if isinstance(state, dict) else {}
