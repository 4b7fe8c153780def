"""The record that describes one kind of backend."""

from dataclasses import dataclass, replace
from typing import Literal

from proxy.core.codec import Json
from proxy.core.fields import count_at
from proxy.dialects.wire import CHAT_WIRE, Wire

CHAT_PATH = CHAT_WIRE.path
COMPLETIONS_PATH = "/v1/completions"
# Fields of other servers, which a strict one refuses even with the budget taken out of them.
FOREIGN_CONTAINERS = ("custom_params", "reasoning", "thinking", "include_reasoning")


@dataclass(frozen=True)
class TokenizeRoute:
    path: str
    text_field: str
    options: tuple[tuple[str, bool], ...] = ()
    names_model: bool = True

    def request(self, model: str, text: str) -> Json:
        return {**({"model": model} if self.names_model else {}), self.text_field: text, **dict(self.options)}

    @staticmethod
    def count(reply: Json) -> int | None:
        tokens = reply.get("tokens")
        return (
            len(tokens) if isinstance(tokens, list) else count_at(reply, "count") or count_at(reply, "value")
        )


@dataclass(frozen=True)
class RenderRoute:
    """Where a chat request is turned into its prompt, with nothing generated."""

    path: str
    prompt_at: str  # the field of the last reply that holds the prompt
    options: tuple[tuple[str, bool | int], ...] = ()
    omits: tuple[str, ...] = ()  # fields of a chat request that this route refuses
    detokenize: str | None = None  # if `path` answers with tokens, the route that makes text of them


@dataclass(frozen=True)
class RunningCount:
    """How to make every chunk say how many tokens have been generated, and where it says so."""

    switch: str
    container: str
    generated: str
    prompt: tuple[str, ...]
    cached: str | None = None

    def usage(self, counts: Json) -> Json:
        """The chat usage that the container's counts amount to."""
        usage: Json = {"completion_tokens": count_at(counts, self.generated)}
        if prompt := sum(count_at(counts, name) or 0 for name in self.prompt):
            usage["prompt_tokens"] = prompt
        if self.cached and (cached := count_at(counts, self.cached)) is not None:
            usage["prompt_tokens_details"] = {"cached_tokens": cached}
        return usage


USAGE_AS_RUNNING_COUNT = RunningCount(
    "stream_options.continuous_usage_stats", "usage", "completion_tokens", ("prompt_tokens",)
)


@dataclass(frozen=True)
class Dialect:
    name: str
    is_engine: bool = False  # a server that people run themselves, as opposed to a hosted API
    provider: str | None = None  # its name in OpenTelemetry's conventions, if that is another

    # Identification: by host name, then by an entry of /v1/models, then by a route that answers.
    hosts: tuple[str, ...] = ()  # globs; each covers its subdomains too
    owned_by: str | None = None
    model_key: str | None = None
    telltale_route: str | None = None

    # Requests
    wire: Wire = CHAT_WIRE
    key_header: str | None = None  # where the key goes, if not in Authorization
    budget_fields: tuple[str, ...] = ()
    budget_excludes: tuple[str, ...] = ()
    budget_refusal_hint: str | None = None  # how it refuses a budget without naming the field
    smallest_budget: int = 0
    budget_is_below_cap: bool = False
    budget_switches_thinking_on: bool = False
    efforts: frozenset[str] = frozenset({"none", "low", "medium", "high"})
    keeps_clients_spelling: bool = False  # the client's way of spelling the budget may be this backend's own
    closing_line_field: str | None = None  # for the text with which it ends reasoning that it cuts itself
    thinking_switch: str = "chat_template_kwargs.enable_thinking"
    overriding_switch: str | None = None  # read in place of that one, whenever its container is there
    only_cap_field: str | None = None
    own_cap_field: str | None = None  # outranks the usual names of the cap
    repeat_penalty_field: str = "repetition_penalty"
    takes_temperature: bool = True
    rejects: tuple[str, ...] = ()
    extensions: frozenset[str] | None = None  # the extra root fields it takes; None if it takes any
    may_be_strict: bool = False  # it might refuse any field that is not OpenAI's
    history_fields: tuple[str, ...] = ("reasoning_content", "reasoning")  # the first is preferred
    calls_need_reasoning: bool = False  # a message with tool calls must have the history field, even empty
    null_content_beside_calls: bool = False  # it refuses "" as the content of a message with tool calls
    takes_pdf: bool = False

    # Counting
    shows_reasoning: bool = True
    tokenize: TokenizeRoute | None = None
    running_count: RunningCount | None = None
    streamed_count_is_chunks: bool = False
    streams_lack_usage: bool = False  # only a whole reply has it
    format_moves_reasoning_to_prompt: bool = False  # with a response_format, its usage counts it as prompt

    # Continuing after a cut
    can_continue: bool = True  # it can go on from an unfinished assistant message
    continues_inline: bool = False  # it reads only that message's content
    continues_with_thinking_on: bool = False  # otherwise its parser takes the answer for more reasoning
    format_needs_thinking_off: bool = False  # otherwise it waits for reasoning before it applies the format
    tool_choice_needs_thinking_off: bool = False  # the same, for a call that the request forces
    render: RenderRoute | None = None
    raw_wire: Wire | None = None  # generates from a rendered prompt, for a model whose chat drops the format
    loaded_models_route: str | None = None  # lists the context sizes, past which it drops messages silently
    notices_hang_up_within: float = 0.0  # seconds, where a second call that came sooner would miss the cache

    # How a peek is made. `beside` the running stream, it goes as a bare prompt, for a server whose chat would
    # close the thought. `between` two calls, it goes as a chat request, for one that would not find the
    # running stream's tokens in its cache.
    peeks: Literal["beside", "between"] | None = None

    has_ollama_api: bool = False  # so a request in that API need not be translated
    relays_responses: bool = False  # its own Responses API is better than a translation
    closes_after_stream: bool = False
    new_request_interrupts: bool = False  # any request at all ends the reply that is running
    unload_route: str | None = None  # frees a model whose slot a hang-up has blocked

    # The server flags that `thinkgate check` suggests
    budget_advice: str | None = None
    usage_advice: str | None = None

    def with_fields(self, budget_field: str | None, history_field: str | None) -> "Dialect":
        """The same dialect, with the fields that an operator names in place of its own."""
        if budget_field:
            self = replace(self, budget_fields=(budget_field,), keeps_clients_spelling=False)
        return replace(self, history_fields=(history_field,)) if history_field else self
