"""What a Messages request's `thinking` and effort mean under a budget policy."""

from proxy.core.codec import Json
from proxy.core.fields import count_at, put
from proxy.dialects.dialect import Dialect
from proxy.protocols.messages.request import Translation
from proxy.reasoning.budget import BudgetPolicy
from proxy.reasoning.options import LARGEST_BUDGET
from proxy.reasoning.switches import switch_thinking_off

_BUDGET = "thinking.budget_tokens"


def chat_request(translation: Translation, dialect: Dialect, policy: BudgetPolicy) -> Json:
    """The translation's request, with its budget clamped and its thinking switch set."""
    chat = dict(translation.chat)
    asked = count_at(chat, _BUDGET)
    # Claude Code sends 31999 unasked, so a 400 would lock it out.
    if asked and policy.max_budget is not None and policy.max_budget < asked <= LARGEST_BUDGET:
        put(chat, _BUDGET, policy.max_budget)
    if translation.thinking_off:
        switch_thinking_off(chat, dialect)
    return chat


def with_effort(translation: Translation, policy: BudgetPolicy) -> BudgetPolicy:
    """The effort's budget takes the place of the default, since every other choice outranks it."""
    budget = policy.effort_budgets.get(translation.effort or "")
    if budget is None or translation.thinking_off:
        return policy
    return policy.model_copy(update={"default_budget": budget})
