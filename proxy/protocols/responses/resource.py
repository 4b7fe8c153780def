"""The Response object."""

from proxy.core.codec import Json
from proxy.core.events import Outcome
from proxy.core.fields import count_at
from proxy.protocols.responses.fields import ResponseFields

_FUNCTION_DEFAULTS = {"description": None, "parameters": None, "strict": None}


def new_response(response_id: str, now: int, body: Json, fields: ResponseFields, store: bool) -> Json:
    """A response in progress, which echoes its request."""
    reasoning = fields.reasoning
    tools = [_FUNCTION_DEFAULTS | tool if tool["type"] == "function" else tool for tool in fields.tools or ()]
    text = body.get("text") or {}
    return {
        "id": response_id,
        "object": "response",
        "created_at": now,
        "completed_at": None,
        "status": "in_progress",
        "incomplete_details": None,
        "error": None,
        "model": fields.model,
        "previous_response_id": fields.previous_response_id,
        "instructions": fields.instructions,
        "output": [],
        "usage": None,
        "tools": tools,
        "tool_choice": body.get("tool_choice") or "auto",
        "parallel_tool_calls": fields.parallel_tool_calls is not False,
        "truncation": fields.truncation or "disabled",
        "text": text | {"format": text.get("format") or {"type": "text"}},
        "temperature": 1.0 if fields.temperature is None else fields.temperature,
        "top_p": 1.0 if fields.top_p is None else fields.top_p,
        "presence_penalty": fields.presence_penalty or 0.0,
        "frequency_penalty": fields.frequency_penalty or 0.0,
        "top_logprobs": fields.top_logprobs or 0,
        "reasoning": reasoning.model_dump(include={"effort", "summary"})
        if reasoning
        else {"effort": None, "summary": None},
        "max_output_tokens": fields.max_output_tokens,
        "max_tool_calls": fields.max_tool_calls,
        "store": store,
        "background": False,
        "service_tier": fields.service_tier or "default",
        "metadata": fields.metadata or {},
        "safety_identifier": fields.safety_identifier,
        "prompt_cache_key": fields.prompt_cache_key,
        "thinkgate": dict.fromkeys(("upstream_id", "reasoning_tokens_source", "budget", "budget_outcome")),
    }


def ended_response(response: Json, output: list[Json], outcome: Outcome, now: int) -> Json:
    return response | {
        **outcome.ending.fields(),
        "completed_at": now if outcome.ending.status == "completed" else None,
        "output": output,
        "usage": _usage(outcome.usage) if outcome.usage else None,
        "thinkgate": outcome.report(),
    }


def compacted_response(response_id: str, now: int, output: list[Json], outcome: Outcome) -> Json:
    return {
        "id": response_id,
        "object": "response.compaction",
        "created_at": now,
        "output": output,
        "usage": _usage(outcome.usage) if outcome.usage else None,
    }


def add_usage(first: Json | None, second: Json | None) -> Json | None:
    """The usage of two generations together, in the shape of chat completions."""
    if not (first and second):
        return first or second
    total = first | second
    for name in first.keys() & second.keys():
        one, other = first[name], second[name]
        if isinstance(one, dict) and isinstance(other, dict):
            total[name] = add_usage(one, other)
        elif type(one) is int and type(other) is int:
            total[name] = one + other
        elif other is None:
            total[name] = one
    return total


def _usage(chat: Json) -> Json:
    prompt, completion = count_at(chat, "prompt_tokens") or 0, count_at(chat, "completion_tokens") or 0
    return {
        "input_tokens": prompt,
        "input_tokens_details": _details(
            chat, "prompt_tokens_details", "cached_tokens", "cache_write_tokens"
        ),
        "output_tokens": completion,
        "output_tokens_details": _details(chat, "completion_tokens_details", "reasoning_tokens"),
        "total_tokens": count_at(chat, "total_tokens") or prompt + completion,
    }


def _details(usage: Json, name: str, *required: str) -> Json:
    details = usage[name] if isinstance(usage.get(name), dict) else {}
    return details | {key: count_at(details, key) or 0 for key in required}
