"""One question of a sweep, and what counts as its answer."""

import json
from collections.abc import Iterable
from dataclasses import dataclass, field

from proxy.core.codec import Json, dumps, object_in


@dataclass(frozen=True, slots=True)
class Prompt:
    line: int  # in Parquet, which has no lines, the number of its row
    messages: list[Json]
    answers: tuple[str, ...] = ()  # any one of them is right
    options: tuple[str, ...] = ()  # of a multiple-choice question, whose answer is then a letter
    fields: Json = field(default_factory=dict)  # the rest of its request, such as `tools`
    answer_is_a_reply: bool = False  # it is an assistant's whole message, as in a training file

    @property
    def text(self) -> str:
        """The last thing that the user said."""
        said = [message for message in self.messages if message["role"] == "user"] or self.messages
        return text_of(said[-1])


def text_of(message: Json) -> str:
    content = message.get("content")
    if isinstance(content, list):
        return "\n".join(str(part.get("text", "")) for part in content if isinstance(part, dict))
    return str(content or "")


def calls_as_text(functions: Iterable[Json]) -> str:
    """Tool calls as JSON, so that they are graded as JSON is. Their ids and their order do not count."""
    calls = []
    for function in functions:
        arguments = function.get("arguments") or "{}"
        parsed = object_in(arguments) if isinstance(arguments, str) else None
        calls.append({"name": function.get("name"), "arguments": arguments if parsed is None else parsed})
    calls.sort(key=lambda call: json.dumps(call, sort_keys=True))
    return dumps({"tool_calls": calls}).decode()
