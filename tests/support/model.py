"""A simulated reasoning model for the scriptable backend. It ignores budgets, and a word is a token."""

from dataclasses import dataclass

from aiohttp import web

from tests.support.backend import Stream
from tests.support.wire import stream_of, tokens, usage


def form_of(body):
    """The form of second call that a request has, and the thought in it."""
    said = [message for message in body["messages"] if message["role"] == "assistant"]
    if not said:
        return None, ""
    if thought := said[-1].get("reasoning") or said[-1].get("reasoning_content"):
        return "field", thought
    return "inline" if body["messages"][-1] is said[-1] else "quoted", said[-1]["content"]


@dataclass
class Model:
    """Each tuple names the forms of second call that meet that fate. It answers "kept", "lost" or "late"."""

    keeps: tuple = ("field", "inline", "quoted")
    refuses: tuple = ()
    thinks_again: tuple = ()
    leaks: tuple = ()
    thinks_for: int = 60

    def __call__(self, body):
        if "messages" not in body:
            return web.Response(status=404)
        form, thought = form_of(body)
        if form in self.refuses:
            return web.json_response({"error": {"message": "no such message"}}, status=400)
        if form is None or form in self.thinks_again:
            deltas = [*tokens("reasoning", self.thinks_for), {"content": "late"}]
        elif form in self.leaks:
            deltas = [*tokens("content", 9), {"content": "</think>late"}]
        else:
            deltas = [{"content": "kept" if form in self.keeps else "lost"}]
        asked = " ".join(message["content"] for message in body["messages"] if message["role"] == "user")
        prompt = len(asked.split()) + (len(thought.split()) if form in self.keeps else 0)
        sent = deltas[: body.get("max_tokens")]
        return Stream(stream_of(sent, "stop" if sent == deltas else "length", usage(prompt, len(sent))))
