"""The second call after a cut: asking for it, and making it read as the same reply."""

from proxy.core.codec import Json
from proxy.core.events import Chunk
from proxy.core.fields import count_at, drop, put
from proxy.reasoning.plan import CAP_FIELDS, Plan
from proxy.reasoning.think_tags import CLOSE, OPEN


def continuation_request(plan: Plan, reasoning: str, emitted_in: str | None, spent: int) -> Json:
    """The planned request again, with the reasoning so far as an unfinished assistant message."""
    dialect, body = plan.dialect, dict(plan.body)
    for path in dialect.budget_fields:
        drop(body, path)
    if dialect.running_count and dialect.running_count.switch in plan.added:
        drop(body, dialect.running_count.switch)
    if plan.cap:
        body |= {name: plan.cap - spent for name in CAP_FIELDS if body.get(name) is not None}
    if least := count_at(body, "min_tokens"):
        body["min_tokens"] = max(0, least - spent)

    thought = reasoning + plan.policy.closing_line
    if emitted_in is None or dialect.continues_inline:
        thought = thought.lstrip("\n")
        message = {"role": "assistant", "content": f"{OPEN}\n{thought}\n{CLOSE}\n\n"}
    else:
        field = emitted_in if emitted_in in dialect.history_fields else dialect.history_fields[0]
        # With empty content, llama.cpp goes on thinking and Dynamo refuses.
        message = {"role": "assistant", "content": "\n", field: thought}
    body |= {
        "messages": [*body["messages"], message],
        "continue_final_message": True,
        "add_generation_prompt": False,
    }
    # Otherwise vLLM takes the answer for more reasoning.
    put(body, "chat_template_kwargs.enable_thinking", False)
    return body


def stitch(chunk: Chunk, head: Json) -> None:
    """Give a chunk of the second call the first call's identity, and no second role."""
    chunk.body.update(head)
    chunk.raw = None
    if head:
        for delta in chunk.deltas:
            delta.message.pop("role", None)
