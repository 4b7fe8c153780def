"""A simulated model that can be peeked at, for the scriptable backend as vLLM, llama.cpp or SGLang."""

import asyncio
import math
import re
from dataclasses import dataclass, field

from proxy.reasoning.planning.options import BudgetOptions
from tests.support.backend import Stream
from tests.support.wire import DONE, chunk, usage, usage_chunk

CUE = BudgetOptions().sure_cue
PROMPT = "<user>hi<assistant>"


def prompt_of(body):
    """A last assistant message is left open unless it has an answer or a closing tag."""
    last = body["messages"][-1]
    if last["role"] != "assistant":
        return PROMPT
    thought = last.get("reasoning_content") or last.get("reasoning")
    closing = "</think>" if last["content"] else ""
    return PROMPT + (f"<think>\n{thought}{closing}" if thought else last["content"])


@dataclass
class Thinker:
    """It thinks ` t0 t1 ...`, with ` Wait` at every tenth place, and is sure from the place `sure_from`."""

    backend: object
    length: int = 100
    sure_from: float = 50
    tail: tuple = (
        ("{42}", 0.995),
        ("</think>", 0.999),
        ("It", 0.1),
    )  # what a peek says after its first token
    peeks: list = field(default_factory=list)  # the place and the request of each
    calls: list = field(default_factory=list)  # the prompt and the request of the reply's own
    on_peek: object = None  # may give another reply in a peek's place
    gate: asyncio.Event = field(default_factory=asyncio.Event)  # the stream waits for this at `gated_at`
    gated_at: int | None = None

    def __post_init__(self):
        self.backend.script, self.backend.renders = self, True
        self.words = [" Wait" if place and place % 10 == 0 else f" t{place}" for place in range(self.length)]

    async def __call__(self, body):
        if "tokens" in body:
            return {"prompt": body["tokens"][0], "text": body["tokens"][0]}
        prompt = body.get("prompt") or prompt_of(body)
        if self.backend.requests[-1][0].path in ("/tokenize", "/apply-template"):
            return {"prompt": prompt, "tokens": [prompt]}
        place = len(re.findall(r"\bt\d+|Wait", prompt))
        if prompt.endswith(CUE):
            self.peeks.append((place, body))
            instead = await self.on_peek() if self.on_peek else None
            return self._peek(place) if instead is None else instead
        self.calls.append((prompt, body))
        thought = [] if "</think>" in prompt else self.words[place:]
        return self._stream(
            [*({"reasoning_content": word} for word in thought), {"content": "42"}], body, place
        )

    def _peek(self, place):
        pairs = [(" ", 0.1), *(self.tail if place >= self.sure_from else [("{7}", 0.5), ("</think>", 1)])]
        content = [{"token": token, "logprob": math.log(chance)} for token, chance in pairs]
        return {"choices": [{"logprobs": {"content": content}}], "usage": usage(place, len(pairs))}

    def _stream(self, deltas, body, place):
        sent = deltas[: body.get("max_tokens")]
        steps = [chunk({"role": "assistant"}), *map(chunk, sent)]
        if self.gated_at and len(self.calls) == 1:
            steps.insert(self.gated_at + 1, self.gate)
        ending = chunk(finish="stop" if sent == deltas else "length")
        return Stream([*steps, ending, usage_chunk(usage(5 + place, len(sent))), DONE])
