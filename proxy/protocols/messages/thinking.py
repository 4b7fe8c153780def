"""What a Messages request's `thinking` and effort mean under a budget policy."""

from proxy.core.codec import Json
from proxy.core.fields import get
from proxy.protocols.messages.request import Translation
from proxy.reasoning.planning.budget import SPELLINGS, UNLIMITED, BudgetPolicy
from proxy.reasoning.planning.options import LARGEST_BUDGET

_BUDGET = "thinking.budget_tokens"
_OUTRANKING = SPELLINGS[: SPELLINGS.index(_BUDGET)]


def under_policy(translation: Translation, policy: BudgetPolicy) -> tuple[Json, BudgetPolicy]:
    """The chat request with its budget in thinkgate's own spelling, and the policy that plans it."""
    chat, changes = dict(translation.chat), dict[str, object](thinking=translation.thinking)
    asked = get(chat, _BUDGET)
    # A number that is no budget stays where it is, so that the planner's 400 names it as the client did.
    if asked is not None and UNLIMITED <= asked <= LARGEST_BUDGET:
        del chat["thinking"]
        if all(get(chat, path) is None for path in _OUTRANKING):
            chat[SPELLINGS[0]] = asked
            # Claude Code sends 31999 unasked, so a 400 for too much would lock it out.
            changes["clamp_budget"] = True
    # The effort's budget takes the place of the default, since every other choice outranks it.
    if translation.thinking is not False and (chosen := policy.for_effort(translation.effort or "")):
        changes["default_budget"] = chosen.tokens
    if policy.observed:
        changes["observed"] = under_policy(translation, policy.observed)[1]
    return chat, policy.model_copy(update=changes)
