"""Handing a model its thought unfinished: for a peek, and to go on thinking after one."""

from collections.abc import Sequence
from dataclasses import dataclass

from proxy.core.codec import Json
from proxy.core.errors import ApiError
from proxy.dialects.dialect import CHAT_PATH, COMPLETIONS_PATH
from proxy.reasoning.continuing.continuation import later_request, suits
from proxy.reasoning.continuing.forms import Form
from proxy.reasoning.continuing.rendering import CANNOT_RENDER, Post, render
from proxy.reasoning.planning.plan import Plan
from proxy.reasoning.planning.switches import SWITCH_KEYS
from proxy.reasoning.reading.peek import MOST_PEEK_TOKENS
from proxy.reasoning.think_tags import Style, Tags

# A peek takes only the fields that choose the weights and the cache, and those that shape the prompt.
_CHOOSES_THE_CACHE = ("model", "cache_salt", "lora", "lora_path", "id_slot")
_SHAPES_THE_PROMPT = ("messages", "chat_template", "documents", *SWITCH_KEYS)
_GREEDY = {"temperature": 0, "max_tokens": MOST_PEEK_TOKENS}
_SAMPLE = "Let me think about that"


class CannotPeek(Exception):
    """This model's thought cannot be left open, or a cut could not keep it."""


@dataclass(frozen=True, slots=True)
class OpenThought:
    """How one reply's thought is left open."""

    plan: Plan
    first_prompt: str
    opening_tag: str  # empty where the template has written it

    def peek_call(self, thought: str) -> tuple[str, Json]:
        """The path and the body of a peek. `thought` ends with the cue."""
        body = self.plan.body
        if self.plan.dialect.peeks == "between":
            request = self._in_chat(_only(body, *_CHOOSES_THE_CACHE, *_SHAPES_THE_PROMPT), thought)
            return CHAT_PATH, request | _GREEDY | {"logprobs": True, "top_logprobs": 1}
        # The rendered prompt has its special tokens already, and the closing tag may be one.
        verbatim = {"add_special_tokens": False, "skip_special_tokens": False}
        prompt = {"prompt": self.first_prompt + self._opened(thought), "logprobs": 1}
        return COMPLETIONS_PATH, _only(body, *_CHOOSES_THE_CACHE) | prompt | _GREEDY | verbatim

    def resuming_request(self, thought: str, spent: int) -> Json:
        return self._in_chat(later_request(self.plan, spent), thought)

    def _in_chat(self, body: Json, thought: str) -> Json:
        dialect = self.plan.dialect
        if dialect.continues_inline:
            message = {"role": "assistant", "content": self._opened(thought)}
        else:
            message = {"role": "assistant", "content": "", dialect.history_fields[0]: thought.lstrip("\n")}
        continuing = {"continue_final_message": True, "add_generation_prompt": False}
        return body | continuing | {"messages": [*body["messages"], message]}

    def _opened(self, thought: str) -> str:
        """Some servers do not show the newline after the tag."""
        is_stripped = self.opening_tag and not thought.startswith("\n")
        return self.opening_tag + ("\n" if is_stripped else "") + thought


async def find_open_thought(post: Post, plan: Plan, style: Style, forms: Sequence[Form]) -> OpenThought:
    """It asks the server for prompts, and generates nothing. Raises CannotPeek, or ApiError to try later."""
    route, known = plan.dialect.render, plan.policy.known_tags
    if not (route and any(suits(form, plan) for form in forms)):
        raise CannotPeek
    try:
        first = await render(post, route, _only(plan.body, "model", *_SHAPES_THE_PROMPT))
        # A reply with a field for its reasoning does not show its tags, but the probes have seen them.
        tags = (
            next((form.tags for form in forms if form.name == "inline"), known[0])
            if style.field
            else style.tags
        )
        found = OpenThought(plan, first, "" if _ends_open(first, known) else tags.opening)
        path, sample = found.peek_call(_SAMPLE)
        prompt = await render(post, route, sample) if path == CHAT_PATH else sample["prompt"]
    except ApiError as error:
        raise CannotPeek if error.status in CANNOT_RENDER else error from None
    # Only a prompt that goes on from the first one is the same thought, and is found in the cache.
    goes_on = bool(first) and prompt.startswith(first.rstrip()) and prompt.endswith(_SAMPLE)
    if not (goes_on and _ends_open(prompt.removesuffix(_SAMPLE), known)):
        raise CannotPeek
    return found


def _ends_open(prompt: str, known: Sequence[Tags]) -> bool:
    return prompt.rstrip().endswith(tuple(pair.opening for pair in known))


def _only(body: Json, *names: str) -> Json:
    return {name: body[name] for name in names if name in body}
