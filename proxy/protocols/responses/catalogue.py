"""Codex's catalogue, which tells it how to use a model whose name it does not know."""

from proxy.core.codec import Json
from proxy.core.fields import count_at

BASE_INSTRUCTIONS = """\
You are a coding agent. You work in the user's terminal, on the files in their workspace.

- Carry the task through to its end. Ask only when you cannot go on without an answer.
- Look before you change anything. Read the relevant files, and search with `rg` or `grep`.
- Follow any AGENTS.md that covers the files you touch, and the style of the code around you.
- Edit files with the `apply_patch` tool, and run commands with the shell tool.
- Make the smallest change that solves the problem at its cause. Leave unrelated code alone.
- Never undo changes that you did not make. Do not commit, or delete data, unless you are asked to.
- Check your work by running the tests or the program. If a command fails, read its error before you retry.
- Finish with a short account of what you changed and checked. Say plainly what failed or was not checked.
"""

# vLLM and SGLang use the first, Dynamo the second, OpenRouter the third and llama.cpp the last.
_WINDOW_FIELDS = ("max_model_len", "context_window", "context_length", "meta.n_ctx")
_MOST_TOKENS_OF_A_RESULT = 10_000
_RESULTS_IN_A_WINDOW = 4


def context_window_of(model: Json) -> int | None:
    """What an entry of a backend's /v1/models says, if anything."""
    return next(filter(None, (count_at(model, path) for path in _WINDOW_FIELDS)), None)


def catalogue_entry(name: str, context_window: int | None, instructions: str | None) -> Json:
    result_tokens = _MOST_TOKENS_OF_A_RESULT
    if context_window:
        result_tokens = min(result_tokens, max(1, context_window // _RESULTS_IN_A_WINDOW))
    return {
        "slug": name,
        "display_name": name,
        "base_instructions": instructions or BASE_INSTRUCTIONS,
        **({"context_window": context_window} if context_window else {}),
        "supported_reasoning_levels": [],
        "shell_type": "unified_exec",
        "visibility": "list",
        "supported_in_api": True,
        "priority": 1,
        "support_verbosity": False,
        "truncation_policy": {"mode": "tokens", "limit": result_tokens},
        "experimental_supported_tools": [],
        "apply_patch_tool_type": "freeform",
        "supports_search_tool": True,
    }
