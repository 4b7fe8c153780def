"""From a chat request to what the backend is sent, and what will be watched."""

from collections.abc import Set
from dataclasses import dataclass, field, replace

from proxy.core.codec import Json
from proxy.core.errors import ApiError, bad_request
from proxy.core.events import SureReport, WhyLowered, WhySkipped
from proxy.core.fields import count_at, drop, get, put
from proxy.dialects.dialect import Dialect
from proxy.dialects.hindrances import BLINDING_OPTIONS, CONSTRAINING_OPTIONS
from proxy.reasoning.estimate import text_tokens
from proxy.reasoning.planning.blame import Guess, blamed_fields
from proxy.reasoning.planning.budget import Budget, BudgetPolicy, decide_budget, resolve_time_limit
from proxy.reasoning.planning.spelling import cap_in, fit_cap, fit_effort, fit_history, fit_switch, respell
from proxy.reasoning.planning.switches import is_thinking_off

# Options that a backend will not stream, or that a second call would not reproduce.
_UNCUTTABLE_OPTIONS = ("use_beam_search", "echo", "audio", "continue_final_message")
# Servers differ on whether the tags and the newline after the first one count against a budget.
_BUDGET_MARGIN = 2


@dataclass(frozen=True, slots=True)
class Observed:
    """What `observe` only reports: the limits that would have applied, where they go beyond those that do."""

    budget: int | None
    time_limit: float | None
    breaks_loops: bool
    rescues: bool


@dataclass(slots=True)
class Plan:
    request: Json  # as the client asked
    body: Json  # as the backend is asked
    dialect: Dialect
    policy: BudgetPolicy
    cap: int | None
    budget: int | None
    refused: Set[str]  # the fields to leave out, such as those that this backend would not take
    added: list[str]  # the fields that are thinkgate's doing
    budget_fields: list[str]  # those that hold the budget
    guesses: list[Guess] = field(default_factory=list)  # its other choices that a backend may refuse
    is_translated: bool = False  # thinkgate made its messages, from another protocol's
    is_native: bool = False  # for a backend's own Responses API, which is relayed and not watched
    is_watched: bool = False
    time_limit: float | None = None
    peeks: bool = False  # `stop_when_sure` applies
    sure_skipped: WhySkipped | None = None  # why `stop_when_sure` cannot apply, though it is on
    cut_after: int | None = None  # the reasoning tokens past which the budget cuts; None where it cannot
    budget_lowered: WhyLowered | None = None
    observed: Observed | None = None

    @property
    def model(self) -> str:
        return str(self.request["model"])

    @property
    def choices(self) -> int:
        return self.body.get("n") or 1

    @property
    def sends_budget(self) -> bool:
        return bool(self.budget_fields)

    @property
    def has_format(self) -> bool:
        return get(self.body, "response_format.type") not in (None, "text")

    @property
    def is_strict(self) -> bool:
        return self.policy.strict_budget and self.budget is not None

    @property
    def rescues(self) -> bool:
        return self.is_watched and self.policy.ensure_answer

    @property
    def skipped_sure_report(self) -> SureReport | None:
        return SureReport(skipped=self.sure_skipped) if self.sure_skipped else None

    @property
    def starts_in_think_block(self) -> bool:
        return (
            self.policy.think_opens_in_prompt
            and not is_thinking_off(self.body)
            and not _ends_with_assistant(self.body)
        )

    @property
    def backends_closing_line(self) -> str:
        """The text with which the backend was asked to end a cut of its own, if any."""
        line = self.dialect.closing_line_field and self.body.get(self.dialect.closing_line_field)
        return line.strip() if isinstance(line, str) else ""

    def tokens_of_closing_line(self, reasoning: str) -> int:
        """About how many of the reasoning's tokens are the backend's closing line."""
        line = self.backends_closing_line
        return text_tokens(line) + _BUDGET_MARGIN if line and reasoning.rstrip().endswith(line) else 0

    def may_be_cut_by_backend(self, tokens: float) -> bool:
        return self.sends_budget and self.budget is not None and tokens >= self.budget - _BUDGET_MARGIN

    def ends_at_budget(self, reasoning: str, tokens: float) -> bool:
        """Whether finished reasoning looks as if the backend cut it. No backend says so."""
        if not self.sends_budget or self.budget is None:
            return False
        return bool(self.tokens_of_closing_line(reasoning)) or abs(tokens - self.budget) <= _BUDGET_MARGIN

    def blamed_by(self, error: ApiError) -> set[str]:
        """What to add to `refused` so that the request may be accepted, if a refusal is thinkgate's doing."""
        blamed = blamed_fields(error, self.added, self.dialect)
        if self.is_strict:
            blamed.discard("stream")  # a reply that does not stream could not be stopped at its budget
        # Only one guess is taken back at a time, since a single word in the message may blame several.
        guess = next((guess for guess in self.guesses if guess.is_blamed_by(error)), None)
        return {guess.name} if guess and not blamed else blamed

    def add(self, path: str, value: bool | str = True) -> None:
        """Add a field of thinkgate's, unless the client has set it or the backend has refused it."""
        if path not in self.refused and not get(self.body, path):
            put(self.body, path, value)
            self.added.append(path)

    def without(self, fields: Set[str]) -> "Plan":
        if self.is_native:
            return native_plan(self.request, self.dialect, self.policy, self.refused | fields)
        return make_plan(self.request, self.dialect, self.policy, self.refused | fields, self.is_translated)


def native_plan(request: Json, dialect: Dialect, policy: BudgetPolicy, refused: Set[str]) -> Plan:
    """Plan a request to a backend's own Responses API. Only the budget and the switch are respelt."""
    cap = count_at(request, "max_output_tokens")
    budget = decide_budget(request, policy, cap)
    # A dialect's chat route may reject `reasoning`, but on this one it is at home.
    rejects = tuple(name for name in dialect.rejects if name != "reasoning")
    at_home = replace(dialect, rejects=rejects, thinking_switch="reasoning.effort")
    plan = _in_dialect(request, at_home, policy, refused, budget, cap)
    plan.dialect, plan.is_native = dialect, True
    plan.sure_skipped = "backend" if policy.stop_when_sure else None
    return plan


def make_plan(
    request: Json, dialect: Dialect, policy: BudgetPolicy, refused: Set[str], translated: bool = False
) -> Plan:
    """Plan a validated chat request. Raises a 400 for a budget that cannot apply."""
    cap = cap_in(request, dialect)
    budget, time_limit = decide_budget(request, policy, cap), resolve_time_limit(request, policy)
    plan = _in_dialect(request, dialect, policy, refused, budget, cap)
    body, plan.is_translated = plan.body, translated
    if cap:
        plan.guesses += fit_cap(body, dialect, cap, refused, is_translated=translated)
    if translated:
        plan.added += fit_history(body, dialect, refused)
    if plan.sends_budget and dialect.closing_line_field and _has_room_for_closing_line(plan, budget):
        # Without the newline, a real model sometimes thinks on in its answer.
        plan.add(dialect.closing_line_field, f"{policy.closing_line}\n")

    if policy.stop_when_sure:
        plan.sure_skipped = _obstacle_to_a_peek(plan)
        plan.peeks = not plan.sure_skipped
    has_rules = time_limit or policy.break_loops or policy.ensure_answer or plan.peeks
    if (budget.tokens is not None or has_rules) and _can_be_watched(plan):
        _watch(plan, budget, time_limit)
    elif dialect.format_moves_reasoning_to_prompt and plan.has_format and not _obstacle_to_a_cut(body):
        plan.add("stream")  # its usage will not say how long the reasoning was, but its chunks will
    if policy.has_quota:  # reasoning that the backend hid might never be charged
        _drop_blinding_options(body)
    if body.get("stream"):
        plan.add("stream_options.include_usage")
    if policy.observed:
        plan.observed = _observed(plan, policy.observed, time_limit)
    return plan


def _observed(plan: Plan, policy: BudgetPolicy, applied_time_limit: float | None) -> Observed:
    if policy.thinking != plan.policy.thinking:
        policy = policy.model_copy(update={"thinking": plan.policy.thinking})
    budget = decide_budget(plan.request, policy, plan.cap).tokens
    time_limit = resolve_time_limit(plan.request, policy)
    return Observed(
        budget if plan.budget is None or (budget is not None and budget < plan.budget) else None,
        None if time_limit == applied_time_limit else time_limit,
        policy.break_loops,
        policy.ensure_answer,
    )


def _in_dialect(
    request: Json, dialect: Dialect, policy: BudgetPolicy, refused: Set[str], budget: Budget, cap: int | None
) -> Plan:
    would_undo_off = dialect.budget_switches_thinking_on and budget.thinking is False
    body, fields = respell(request, dialect, None if would_undo_off else budget.tokens, cap, refused)
    switch = fit_switch(body, dialect, budget.thinking, refused)
    guesses = [*fit_effort(body, dialect, policy.effort_budgets.keys(), refused), *switch]
    plan = Plan(request, body, dialect, policy, cap, budget.tokens, refused, list(fields), fields, guesses)
    plan.budget_lowered = budget.lowered
    return plan


def _has_room_for_closing_line(plan: Plan, budget: Budget) -> bool:
    """A backend generates the line, so under a small cap it would take most of the answer's room."""
    line = plan.policy.closing_line
    if budget.room is None or plan.cap is None or budget.tokens is None:
        return bool(line)
    return bool(line) and plan.cap - budget.tokens >= 2 * text_tokens(line)


def _watch(plan: Plan, budget: Budget, time_limit: float | None) -> None:
    """Make the backend show its reasoning as it comes."""
    plan.is_watched, plan.time_limit = True, time_limit
    if budget.tokens is not None:
        plan.cut_after = budget.tokens + (plan.policy.slack(budget.tokens) if plan.sends_budget else 0)
        if budget.room is not None:
            plan.cut_after = min(plan.cut_after, budget.room)
    _drop_blinding_options(plan.body)
    plan.add("stream")
    if plan.dialect.running_count:
        plan.add(plan.dialect.running_count.switch)


def _drop_blinding_options(body: Json) -> None:
    for path, blinding in BLINDING_OPTIONS.items():
        if get(body, path) == blinding:
            drop(body, path)


def _can_be_watched(plan: Plan) -> bool:
    if plan.is_strict and (obstacle := _obstacle_to_a_cut(plan.body)):
        raise bad_request(
            f"`{obstacle}` rules out cutting the reasoning, and budgets are strict here.", obstacle
        )
    return plan.dialect.shows_reasoning and (plan.is_strict or _may_cut(plan))


def _may_cut(plan: Plan) -> bool:
    can_stream = bool(plan.body.get("stream")) or "stream" not in plan.refused
    return plan.policy.cuts and can_stream and not _obstacle_to_a_cut(plan.body)


def _obstacle_to_a_peek(plan: Plan) -> WhySkipped | None:
    """The cue asks for a short answer in words, and a peek's prompt is only text."""
    if not plan.dialect.peeks:
        return "backend"
    is_constrained = plan.has_format or any(map(plan.body.get, ("tools", *CONSTRAINING_OPTIONS)))
    is_plain = not (is_constrained or has_media(plan.body))
    return None if is_plain and _may_cut(plan) else "request"


def has_media(body: Json) -> bool:
    contents = (message.get("content") for message in body["messages"])
    parts = (part for content in contents if isinstance(content, list) for part in content)
    return any(isinstance(part, dict) and part.get("type") != "text" for part in parts)


def _obstacle_to_a_cut(body: Json) -> str | None:
    """The option of a request that makes a cut impossible."""
    for option in ("n", "best_of"):
        if (count_at(body, option) or 1) > 1:
            return option
    if body.get("prompt_logprobs") is not None:
        return "prompt_logprobs"
    return next(filter(body.get, _UNCUTTABLE_OPTIONS), "messages" if _ends_with_assistant(body) else None)


def _ends_with_assistant(body: Json) -> bool:
    last = body["messages"][-1] if body["messages"] else None
    return isinstance(last, dict) and last.get("role") == "assistant"
