"""Every provider's finish reasons, by meaning. All apply to any backend, since one may front another."""

from collections.abc import Iterator

CALLED_A_TOOL = frozenset({"tool_calls", "function_call", "tool_use"})
FINISHED = CALLED_A_TOOL | {"stop", "eos", "eos_token", "end_turn", "stop_sequence"}
STOPPED_SHORT = frozenset(
    {
        "length",
        "max_tokens",
        "max_output_tokens",
        "model_length",
        "model_context_window_exceeded",
        "repetition",
    }
)
FILTERED = frozenset(
    {
        "content_filter",
        "content_filtered",
        "sensitive",
        "safety",
        "recitation",
        "prohibited_content",
        "blocklist",
        "refusal",
    }
)
FAILED = frozenset(
    {
        "abort",
        "aborted",
        "cancelled",
        "error",
        "timeout",
        "network_error",
        "insufficient_system_resource",
        "malformed_function_call",
    }
)


def words_in(reason: str) -> Iterator[str]:
    """Gemini writes them in capitals, and sometimes two at once, as in `content_filter: SAFETY`."""
    return map(str.strip, reason[:100].lower().split(":"))
