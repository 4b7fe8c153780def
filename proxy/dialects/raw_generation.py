"""A chat request in the terms of Ollama's raw generation, and its reply in the terms of chat."""

from proxy.core import sse
from proxy.core.codec import Json, object_in
from proxy.core.errors import bad_gateway
from proxy.core.fields import count_at, get

_CHUNK: Json = {"object": "chat.completion.chunk"}  # the first call gives it the rest of its identity
_SAME_NAME = ("temperature", "top_p", "seed", "frequency_penalty", "presence_penalty")
_CHATS_DEFAULTS = {"temperature": 1.0, "top_p": 1.0}  # there they override the model's own


def can_be_raw(request: Json) -> bool:
    """A raw generation takes only text, and under a format it could call no tool."""
    contents = [message.get("content") for message in request["messages"]]
    parts = [part for content in contents if isinstance(content, list) for part in content]
    may_call = request.get("tools") and request.get("tool_choice") != "none"
    return not may_call and all(isinstance(part, dict) and part.get("type") == "text" for part in parts)


def raw_request(request: Json, prompt: str) -> Json:
    """`prompt` is what the chat `request` renders to."""
    options: Json = _CHATS_DEFAULTS | {
        name: request[name] for name in _SAME_NAME if request.get(name) is not None
    }
    if cap := count_at(request, "max_tokens"):
        options["num_predict"] = cap
    if stop := request.get("stop"):
        options["stop"] = [stop] if isinstance(stop, str) else stop
    return {
        "model": request["model"],
        "prompt": prompt,
        "raw": True,
        "think": False,
        "format": get(request, "response_format.json_schema.schema") or "json",
        "options": options,
    }


def as_chat_frames(line: bytes) -> bytes:
    if (said := object_in(line)) is None:
        raise bad_gateway("The backend sent something that is not a JSON object.")
    if "error" in said:
        return sse.frame(said)
    finish = (said.get("done_reason") or "stop") if said.get("done") else None
    choice = {"index": 0, "delta": {"content": said.get("response") or ""}, "finish_reason": finish}
    frames = sse.frame(_CHUNK | {"choices": [choice]})
    if not finish:
        return frames
    prompt, completion = (count_at(said, name) or 0 for name in ("prompt_eval_count", "eval_count"))
    usage = {"prompt_tokens": prompt, "completion_tokens": completion, "total_tokens": prompt + completion}
    return frames + sse.frame(_CHUNK | {"choices": [], "usage": usage}) + sse.DONE
