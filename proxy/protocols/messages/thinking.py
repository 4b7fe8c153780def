"""What a Messages request's `thinking` and effort mean under a budget policy."""

from proxy.core.codec import Json
from proxy.core.fields import get
from proxy.dialects.dialect import Dialect
from proxy.protocols.messages.request import Translation
from proxy.reasoning.planning.budget import SPELLINGS, UNLIMITED, BudgetPolicy
from proxy.reasoning.planning.options import LARGEST_BUDGET
from proxy.reasoning.planning.switches import switch_thinking_off

_BUDGET = "thinking.budget_tokens"
_OUTRANKING = SPELLINGS[: SPELLINGS.index(_BUDGET)]


def chat_request(translation: Translation, dialect: Dialect, policy: BudgetPolicy) -> Json:
    """The translation's request, with its budget in thinkgate's own spelling and its thinking switch set."""
    chat = dict(translation.chat)
    asked = get(chat, _BUDGET)
    # A number that is no budget stays where it is, so that the planner's 400 names it as the client did.
    if asked is not None and UNLIMITED <= asked <= LARGEST_BUDGET:
        del chat["thinking"]
        if all(get(chat, path) is None for path in _OUTRANKING):
            # Claude Code sends 31999 unasked, so a 400 for too much would lock it out.
            chat[SPELLINGS[0]] = asked if policy.max_budget is None else min(asked, policy.max_budget)
    if translation.thinking_off:
        switch_thinking_off(chat, dialect)
    return chat


def with_effort(translation: Translation, policy: BudgetPolicy) -> BudgetPolicy:
    """The effort's budget takes the place of the default, since every other choice outranks it."""
    budget = policy.effort_budgets.get(translation.effort or "")
    if budget is None or translation.thinking_off:
        return policy
    return policy.model_copy(update={"default_budget": budget})
