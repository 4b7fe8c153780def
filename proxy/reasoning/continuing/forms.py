"""The forms of the second call: the ways to hand a model its own reasoning and ask for the answer.

No one form suits every chat template, so probing.py finds out which of these work for a model.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Literal

from proxy.core.codec import Json
from proxy.core.fields import put
from proxy.dialects.dialect import Dialect
from proxy.reasoning.planning.switches import switch_thinking_off
from proxy.reasoning.think_tags import THINK, Style, Tags

# field:  the history field of an unfinished assistant message holds the reasoning
# inline: the content of an unfinished assistant message holds it, between think tags
# quoted: a finished assistant message holds it as plain text, and a user turn asks for the answer
FormName = Literal["field", "inline", "quoted"]
Thinking = Literal["left", "off", "no_effort"]

ASK_FOR_THE_ANSWER = "Now give your final answer."

_THINKING_IN_WORDS = {"left": "", "off": ", thinking off", "no_effort": ", effort none"}


@dataclass(frozen=True, slots=True)
class Form:
    name: FormName
    thinking: Thinking
    opens_tag: bool = True  # false where the template writes the opening tag itself
    # Probes measure the rest.
    tags: Tags = field(default=THINK, compare=False)
    added_tokens: int = field(default=0, compare=False)  # what it adds to the prompt, apart from the thought
    allows_tools: bool = field(default=True, compare=False)

    def __str__(self) -> str:
        return self.name + _THINKING_IN_WORDS[self.thinking]

    def request(self, first: Json, thought: str, style: Style, dialect: Dialect) -> Json:
        """The `first` call's request again, with the thought after its messages."""
        body = first | {"messages": [*first["messages"], *self._messages(thought, style, dialect)]}
        if self.name != "quoted":
            body |= {"continue_final_message": True, "add_generation_prompt": False}
        if self.thinking == "off":
            switch_thinking_off(body, dialect)
        elif self.thinking == "no_effort":
            put(body, "reasoning_effort", "none")
        return body

    def _messages(self, thought: str, style: Style, dialect: Dialect) -> list[Json]:
        if self.name == "field":
            name = style.field if style.field in dialect.history_fields else dialect.history_fields[0]
            # With empty content, llama.cpp goes on thinking and Dynamo refuses.
            return [{"role": "assistant", "content": "\n", str(name): thought}]
        thought = thought.lstrip("\n")
        if self.name == "inline":
            opening = f"{self.tags.opening}\n" if self.opens_tag else ""
            return [{"role": "assistant", "content": f"{opening}{thought}\n{self.tags.closing}\n\n"}]
        return [{"role": "assistant", "content": thought}, {"role": "user", "content": ASK_FOR_THE_ANSWER}]


def candidates(dialect: Dialect, style: Style, *, tags_are_visible: bool) -> list[Form]:
    """Every form worth probing, the likeliest first. Leaving the thinking alone best keeps the cache."""
    forms = []
    if dialect.can_continue:
        for thinking in ("left", "off"):
            in_field = [Form("field", thinking)] if dialect.history_fields else []
            # Only a rendered prompt can show that the template writes the opening tag.
            openings = (True, False) if tags_are_visible else (True,)
            inline = [Form("inline", thinking, opens_tag, style.tags) for opens_tag in openings]
            forms += in_field + inline if style.field else inline + in_field
    forms.append(Form("quoted", "off"))
    if dialect.may_be_strict:
        forms.append(Form("quoted", "no_effort"))
    return forms


def usual_forms(dialect: Dialect, style: Style, name: FormName | None = None) -> Sequence[Form]:
    """What to try where probes cannot tell. With a `name`, only that form."""
    quoted = Form("quoted", "off")
    if name == "quoted" or not (name or dialect.can_continue):
        return [quoted] if name else []
    in_field = style.field and not dialect.continues_inline
    unfinished = (name or ("field" if in_field else "inline")) if dialect.history_fields else "inline"
    settings: Sequence[Thinking] = ("left", "off") if dialect.continues_with_thinking_on else ("off",)
    forms = [Form(unfinished, thinking, tags=style.tags) for thinking in settings]
    return forms if name else [*forms, quoted]
