"""Finding out which forms of second call work for a model, with a made-up question and thought.

A form works if the backend accepts it, the prompt holds the thought, and the model then answers. A server
that can show a rendered prompt is asked for that. Any other is asked for short generations.
"""

from collections.abc import Awaitable, Sequence
from dataclasses import dataclass, field, replace
from typing import Protocol, TypeVar

from proxy.core.codec import Json
from proxy.core.errors import ApiError
from proxy.core.fields import count_at, put
from proxy.dialects.dialect import Dialect, RenderRoute
from proxy.reasoning.continuing.forms import Form, FormName, candidates, usual_forms
from proxy.reasoning.continuing.rendering import CANNOT_RENDER, Fault, Judgement, judge, render, tags_in
from proxy.reasoning.estimate import text_tokens
from proxy.reasoning.planning.plan import Plan
from proxy.reasoning.planning.switches import switches_in
from proxy.reasoning.reading.reader import CallReader
from proxy.reasoning.think_tags import Style, Tags

T = TypeVar("T")

QUESTION = "What is six times seven? Reply with the number alone."
SHORT_THOUGHT = "That is enough to answer."
THOUGHT = (
    "The user wants six times seven. Five times seven is thirty five, and one more seven makes forty two. "
    "I can check that the other way round, as seven times six, and it comes to the same. " + SHORT_THOUGHT
)

_ANSWER_CAP = 256
_SMALLEST_CAP = 16  # hosted APIs refuse less
_MOST_THAT_A_FORM_ADDS = 32  # tokens; a larger change in size means that the system prompt changed
_REFUSED = (400, 422)


class Prober(Protocol):
    """The I/O that probing needs. `post` and `generate` raise ApiError."""

    async def post(self, path: str, body: Json) -> Json: ...

    async def generate(self, body: Json, known: Sequence[Tags], *, until_it_thinks: bool) -> CallReader: ...

    async def together(self, probes: Sequence[Awaitable[T]]) -> Sequence[T]: ...


@dataclass(frozen=True, slots=True)
class Subject:
    """All that the findings depend on. A client with unusual switches gets findings of its own."""

    model: str
    switches: tuple[tuple[str, bool | str], ...]
    only: FormName | None
    known_tags: tuple[Tags, ...]

    @classmethod
    def of(cls, plan: Plan) -> "Subject":
        setting = plan.policy.continuation
        only = None if setting in ("auto", "none") else setting
        return cls(plan.model, switches_in(plan.body), only, plan.policy.known_tags)


@dataclass(frozen=True, slots=True)
class Findings:
    working: Sequence[Form] = ()  # the best first
    faults: dict[Form, Fault] = field(default_factory=dict)
    complete: bool = False  # false if a probe could not tell

    def forms(self, subject: Subject, dialect: Dialect, style: Style) -> Sequence[Form]:
        """The forms to try, in order. One that the settings fix is used whatever the probes say."""
        if self.working or (self.complete and not subject.only):
            return self.working
        usual = usual_forms(dialect, style, subject.only)
        return [form for form in usual if subject.only or form not in self.faults]


async def probe(prober: Prober, subject: Subject, dialect: Dialect, style: Style) -> Findings:
    first: Json = {"model": subject.model, "messages": [{"role": "user", "content": QUESTION}]}
    for path, value in subject.switches:
        put(first, path, value)
    probing = _Probing(prober, subject, dialect, style, first)
    try:
        if dialect.render and (prompt := await probing.first_prompt(dialect.render)):
            return await probing.by_rendering(dialect.render, prompt)
        return await probing.by_generating()
    except ApiError:
        return Findings()


@dataclass(slots=True)
class _Probing:
    prober: Prober
    subject: Subject
    dialect: Dialect
    style: Style
    first: Json

    async def first_prompt(self, route: RenderRoute) -> str | None:
        try:
            prompt = await render(self.prober.post, route, self.first)
        except ApiError as error:
            if error.status in CANNOT_RENDER:
                return None
            raise
        return prompt if QUESTION in prompt else None

    async def by_rendering(self, route: RenderRoute, first_prompt: str) -> Findings:
        known = self.subject.known_tags
        if self.style.field:
            self.style = Style(self.style.field, await self._templates_tags(route, first_prompt) or known[0])

        async def try_form(form: Form) -> Judgement:
            prompt = await render(self.prober.post, route, self._second(form, THOUGHT))
            return judge(first_prompt, prompt, QUESTION, THOUGHT, known)

        forms = self._candidates(tags_are_visible=True)
        judgements = await self.prober.together([_unless_it_fails(try_form(form)) for form in forms])
        # No prompt shows that the server's parser will take the answer for more reasoning.
        risky = ("left",) if self.style.field and not self.dialect.continues_with_thinking_on else ()
        return _findings(forms, judgements, risky)

    async def by_generating(self) -> Findings:
        first_tokens = _prompt_tokens(await self._generate(self.first, _SMALLEST_CAP))

        async def try_form(form: Form) -> Judgement:
            long = await self._generate(self._second(form, THOUGHT), _ANSWER_CAP)
            if not _only_answers(long):
                return Judgement("makes the model think again")
            if not first_tokens:
                # With no counts to go by, only a plain message is sure to reach the prompt.
                return Judgement(None if form.name == "quoted" else "loses the thought")
            short = _prompt_tokens(await self._generate(self._second(form, SHORT_THOUGHT), _SMALLEST_CAP))
            if _prompt_tokens(long) - short < (text_tokens(THOUGHT) - text_tokens(SHORT_THOUGHT)) / 2:
                return Judgement("loses the thought")
            added = short - first_tokens - text_tokens(SHORT_THOUGHT)
            return Judgement(added_tokens=added, keeps_start=abs(added) <= _MOST_THAT_A_FORM_ADDS)

        forms = self._candidates(tags_are_visible=False)
        return _findings(forms, await self.prober.together([_unless_it_fails(try_form(f)) for f in forms]))

    async def _templates_tags(self, route: RenderRoute, first_prompt: str) -> Tags | None:
        """A template may show its tags at once, around the history field, or to switch thinking off."""
        known = self.subject.known_tags
        tags = tags_in([first_prompt], known)
        for form in (Form("field", "off"), Form("quoted", "off")):
            tags = tags or tags_in([await self._render_if_accepted(route, form)], known)
        return tags

    def _candidates(self, *, tags_are_visible: bool) -> list[Form]:
        forms = candidates(self.dialect, self.style, tags_are_visible=tags_are_visible)
        return [form for form in forms if self.subject.only in (None, form.name)]

    def _second(self, form: Form, thought: str) -> Json:
        return form.request(self.first, thought, self.style, self.dialect)

    async def _render_if_accepted(self, route: RenderRoute, form: Form) -> str:
        try:
            return await render(self.prober.post, route, self._second(form, THOUGHT))
        except ApiError:
            return ""

    async def _generate(self, request: Json, cap: int) -> CallReader:
        body = request | {"stream": True, "stream_options": {"include_usage": True}}
        body[self.dialect.only_cap_field or "max_tokens"] = cap
        known, until_it_thinks = self.subject.known_tags, cap == _ANSWER_CAP
        try:
            return await self.prober.generate(body, known, until_it_thinks=until_it_thinks)
        except ApiError as error:
            if error.status not in _REFUSED or "stream_options" not in error.message:
                raise
        del body["stream_options"]
        return await self.prober.generate(body, known, until_it_thinks=until_it_thinks)


async def _unless_it_fails(probe: Awaitable[Judgement]) -> Judgement | None:
    """None where the probe cannot tell, as when the backend is busy."""
    try:
        return await probe
    except ApiError as error:
        return Judgement("is refused") if error.status in _REFUSED else None


def _findings(
    forms: Sequence[Form], judgements: Sequence[Judgement | None], risky: Sequence[str] = ()
) -> Findings:
    judged = [(form, found) for form, found in zip(forms, judgements, strict=True) if found]
    judged.sort(key=lambda pair: (pair[0].thinking in risky, pair[1].odd, not pair[1].keeps_start))
    return Findings(
        working=[
            replace(form, added_tokens=found.added_tokens, allows_tools=found.allows_tools)
            for form, found in judged
            if not found.fault
        ],
        faults={form: found.fault for form, found in judged if found.fault},
        complete=len(judged) == len(forms),
    )


def _only_answers(call: CallReader) -> bool:
    """An answer to so simple a question that holds a tag, or runs to the cap, is reasoning in disguise."""
    choices = call.choices.values()
    answered = any(choice.answer.chars and "length" not in choice.finishes for choice in choices)
    return answered and not call.has_reasoned and not call.has_tag_in_answer


def _prompt_tokens(call: CallReader) -> int:
    return count_at(call.usage or {}, "prompt_tokens") or 0
