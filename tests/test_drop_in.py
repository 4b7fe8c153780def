"""A request that works against a backend directly must work through thinkgate."""

import json

from hypothesis import given
from hypothesis import strategies as st

from proxy.core.errors import ApiError
from proxy.dialects.known import DIALECTS
from proxy.protocols.chat.fold import ChatFold
from proxy.reasoning import drive as loop
from proxy.reasoning.generation import Generation
from proxy.reasoning.planning.budget import BudgetPolicy
from proxy.reasoning.planning.plan import make_plan
from tests.support.pure import ScriptedLink, run_now
from tests.support.wire import HI, completion, stream_of

ALWAYS_KNOWN = {
    "model",
    "messages",
    "role",
    "content",
    "max_tokens",
    "max_completion_tokens",
    "reasoning_effort",
}
OPTIONAL = {
    "stream": st.just(True),
    "temperature": st.just(0),
    "top_k": st.just(3),
    "max_tokens": st.just(500),
    "reasoning_effort": st.sampled_from(["none", "low"]),
    "thinking_token_budget": st.sampled_from([0, 64, -1]),
    "thinking_budget": st.just(64),
    "thinking": st.just({"type": "enabled", "budget_tokens": 64}),
    "chat_template_kwargs": st.just({"enable_thinking": True}),
}
# What a strict backend may or may not know, beside the fields of the request that worked.
MAYBE_KNOWN = sorted(
    {"stream", "stream_options", "timings_per_token", "reasoning_budget_message", "reasoning_content"}
    | {path.partition(".")[0] for dialect in DIALECTS.values() for path in dialect.budget_fields}
)


class Backend(ScriptedLink):
    """A lenient backend takes anything. A strict one names what it does not know: the first, or all of it."""

    def __init__(self, known, names_all):
        super().__init__([], None, None)
        self.known, self.names_all = known, names_all

    async def send(self, request):
        used = [name for holder in (request, *request["messages"]) for name in holder]
        if unknown := [name for name in used if self.known is not None and name not in self.known]:
            reply = ApiError(400, f"Unknown: {', '.join(unknown if self.names_all else unknown[:1])}")
        else:
            whole = json.dumps(completion({"content": "A"})).encode()
            reply = stream_of([{"content": "A"}]) if request.get("stream") else whole
        self.replies.append(reply)
        await super().send(request)


@given(
    st.fixed_dictionaries({}, optional=OPTIONAL),
    st.sampled_from(sorted(DIALECTS)),
    st.sampled_from([{}, {"default_budget": 32}, {"max_budget": 99, "break_loops": True}]),
    st.none() | st.sets(st.sampled_from(MAYBE_KNOWN)),
    st.booleans(),
    st.booleans(),
)
def test_what_works_directly_works_through_thinkgate(
    fields, dialect, policy, also_known, names_all, translated
):
    history = dict.fromkeys(DIALECTS[dialect].history_fields[:1] if translated else (), "hm")
    request = {"model": "m", "messages": [HI, {"role": "assistant", "content": "x", **history}, HI], **fields}
    backend = Backend(None if also_known is None else ALWAYS_KNOWN | set(fields) | also_known, names_all)
    plan, fold = (
        make_plan(request, DIALECTS[dialect], BudgetPolicy(**policy), set(), translated),
        ChatFold(False),
    )
    outcome = run_now(loop.drive(Generation(plan, fold, 1 << 20), backend))
    assert outcome.ending.status == "completed" and len(backend.sent) <= len(plan.added + plan.guesses) + 1
    assert fold.completion(outcome)["choices"][0]["message"]["content"] == "A"
    assert all(backend.sent[-1][name] == fields[name] for name in fields.keys() & {"temperature", "top_k"})
