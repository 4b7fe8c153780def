"""From a row to a prompt, with everything that shapes its question."""

import json
from collections import Counter
from dataclasses import replace
from typing import Any

from proxy.core.codec import Json
from proxy.reasoning.think_tags import KNOWN_TAGS
from proxy.sweep.prompts import Prompt, calls_as_text, text_of
from proxy.sweep.reading.choices import Choices, choices_in
from proxy.sweep.reading.columns import REQUEST_FIELDS, Cells, Columns, name_of
from proxy.sweep.reading.rows import BadLine, Row, as_text, is_filled, structure_in

_ASK_FOR_A_LETTER = "Answer with the letter of the right option."
_ROLES = {"system": "system message", "context": "context"}
_MAY_LIST_ALTERNATIVES = ("ideal", "target")  # as in OpenAI's evals and in BIG-bench


def prompts_of(rows: list[Row], columns: Columns) -> list[Prompt]:
    columns.learn(rows)
    read = [_read(Cells(row, columns), columns) for row in rows]
    habits = Counter(way for _, choices in read if choices for way in choices.readings)
    return [
        replace(prompt, answers=choices.answers(habits)) if choices and choices.readings else prompt
        for prompt, choices in read
    ]


def _read(cells: Cells, columns: Columns) -> tuple[Prompt, Choices | None]:
    """The letter of a multiple-choice answer is filled in later, since it can depend on the other rows."""
    messages, reference = _without_last_reply(cells.line, _messages(cells, columns))
    if messages[-1]["role"] == "user" and not is_filled(messages[-1].get("content")):
        raise BadLine(cells.line, "the user's last message has no `content`, or it is empty")
    messages = _with_system(cells, _with_context(cells, messages, columns), columns)
    answer_name = cells.first_filled(columns.answer_names)
    answer = cells.take(answer_name, "the answer")
    prompt = Prompt(cells.line, messages, fields=_request_fields(cells))
    if choices := choices_in(cells, prompt.text, answer):
        prompt = replace(
            prompt, messages=_with_options(cells.line, messages, choices), options=choices.options
        )
    elif answer is not None:
        prompt = replace(prompt, answers=_answers(prompt, answer_name, answer))
    if answer is None and reference:
        prompt = replace(prompt, answers=(reference,), answer_is_a_reply=True)
    return prompt, choices


def _messages(cells: Cells, columns: Columns) -> list[Json]:
    if not (name := cells.first_filled(columns.prompt_names)):
        advice = "" if columns.prompt_column else "; --prompt-column can name another column"
        raise BadLine(cells.line, f"this row has no {columns.wanted}, or it is empty{advice}")
    value = cells.take(name, "the prompt")
    if name == "instruction" and (given := cells.take("input", "the prompt")) is not None:
        if not isinstance(value, str) or isinstance(given, list | dict | bytes):
            raise BadLine(cells.line, "`instruction` and `input` should both be text")
        value = f"{value.strip()}\n\n{as_text(given)}"
    # Text that only looks like a list is a prompt, unless its column says otherwise.
    messages = structure_in(value) if name == "messages" or "role" in str(value) else value
    if isinstance(messages, list) and messages and all(map(_is_message, messages)):
        return [message | {"role": message["role"].strip().lower()} for message in messages]
    if name == "messages":
        raise BadLine(cells.line, "`messages` should be a list of objects, each with a `role`")
    if not isinstance(value, str):
        raise BadLine(cells.line, "the prompt should be text, or a list of messages that each have a `role`")
    return [{"role": "user", "content": value.strip()}]


def _with_system(cells: Cells, messages: list[Json], columns: Columns) -> list[Json]:
    """A conversation's own system message stands, and the column is then left unused."""
    if messages[0]["role"] in ("system", "developer") or not (system := _text_in(cells, "system", columns)):
        return messages
    return [{"role": "system", "content": system}, *messages]


def _with_context(cells: Cells, messages: list[Json], columns: Columns) -> list[Json]:
    if not (context := _text_in(cells, "context", columns)):
        return messages
    *earlier, last = messages
    if last["role"] != "user":
        raise BadLine(cells.line, "this row has a `context`, so its last message should be the user's")
    if isinstance(content := last.get("content"), list):
        return [*earlier, last | {"content": [{"type": "text", "text": context}, *content]}]
    return [*earlier, last | {"content": f"{context}\n\n{text_of(last)}"}]


def _text_in(cells: Cells, name: str, columns: Columns) -> str:
    """Passages in a list become paragraphs, and any other structure is sent as JSON."""
    if name in columns.answer_names or (value := cells.take(name, f"the {_ROLES[name]}")) is None:
        return ""
    parts = value if isinstance(value, list) else [value]
    if any(isinstance(part, bytes) for part in parts):
        raise BadLine(cells.line, f"`{name}` should be text")
    return "\n\n".join(
        json.dumps(part, ensure_ascii=False, default=str) if isinstance(part, list | dict) else as_text(part)
        for part in filter(is_filled, parts)
    )


def _is_message(value: Any) -> bool:
    return isinstance(value, dict) and isinstance(value.get("role"), str)


def _is_call(value: Any) -> bool:
    return isinstance(value, dict) and isinstance(value.get("function"), dict)


def _without_last_reply(line: int, messages: list[Json]) -> tuple[list[Json], str]:
    """The messages to send, and what a last message of the assistant's says."""
    *earlier, last = messages
    if last["role"] != "assistant":
        return messages, ""
    if not earlier or earlier[-1]["role"] == "assistant":
        raise BadLine(line, "no question comes just before the assistant's last message")
    if calls := last.get("tool_calls"):
        if not (isinstance(calls, list) and all(map(_is_call, calls))):
            raise BadLine(line, "`tool_calls` should be a list of objects, each with a `function`")
        return earlier, calls_as_text(call["function"] for call in calls)
    text = text_of(last)
    for tags in KNOWN_TAGS:
        text = text.rpartition(tags.closing)[2]
    return earlier, text.strip()


def _with_options(line: int, messages: list[Json], choices: Choices) -> list[Json]:
    *earlier, last = messages
    if last["role"] != "user":
        raise BadLine(line, "this row has options, so its last message should be the user's")
    added, content = f"{choices.lettered()}\n\n{_ASK_FOR_A_LETTER}", last.get("content")
    if isinstance(content, list):
        return [*earlier, last | {"content": [*content, {"type": "text", "text": added}]}]
    return [*earlier, last | {"content": f"{text_of(last)}\n\n{added}"}]


def _request_fields(cells: Cells) -> Json:
    fields = {}
    for field, kinds in REQUEST_FIELDS.items():
        if (value := cells.take(name_of(field), "the request")) is None:
            continue
        value = structure_in(value)
        if kinds == (bool,):
            value = {"true": True, "false": False}.get(str(value).lower())
        if not isinstance(value, kinds):
            raise BadLine(cells.line, f"`{field}` should be JSON, as in a request for a chat completion")
        if is_filled(value):
            fields[field] = value
    return fields


def _answers(prompt: Prompt, name: str | None, answer: Any) -> tuple[str, ...]:
    if isinstance(answer, dict) or (isinstance(answer, list) and "response_format" in prompt.fields):
        return (json.dumps(answer, ensure_ascii=False, default=str),)
    answers = answer if isinstance(answer, list) else [answer]
    is_plain = all(is_filled(each) and not isinstance(each, list | dict | bytes) for each in answers)
    # Elsewhere a list may be one answer of several parts, and then any one part must not pass.
    if not is_plain or (len(answers) > 1 and name not in _MAY_LIST_ALTERNATIVES):
        cause = f"`{name}` should be text, a number or an object; a list of right answers goes under `ideal`"
        raise BadLine(prompt.line, cause)
    return tuple(map(as_text, answers))
