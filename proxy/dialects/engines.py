"""The dialects of servers that people run themselves."""

from dataclasses import replace
from functools import partial

from proxy.dialects.dialect import (
    CHAT_PATH,
    FOREIGN_CONTAINERS,
    USAGE_AS_RUNNING_COUNT,
    Dialect,
    RenderRoute,
    RunningCount,
    TokenizeRoute,
)
from proxy.dialects.raw_generation import RAW_WIRE

_engine = partial(Dialect, is_engine=True)

_VLLM_TOKENIZE = TokenizeRoute("/tokenize", "prompt", (("add_special_tokens", False),))
_SAMPLING = frozenset(
    """chat_template_kwargs ignore_eos include_stop_str_in_output logit_bias min_p min_tokens
    repetition_penalty seed skip_special_tokens stop top_k""".split()  # noqa: SIM905
)

_LLAMACPP = _engine(
    "llamacpp",
    owned_by="llamacpp",
    budget_fields=("thinking_budget_tokens", "reasoning_budget_tokens"),
    closing_line_field="reasoning_budget_message",
    own_cap_field="n_predict",
    repeat_penalty_field="repeat_penalty",
    history_fields=("reasoning_content",),
    tokenize=TokenizeRoute("/tokenize", "content", (("add_special", False),)),
    running_count=RunningCount(
        "timings_per_token", "timings", "predicted_n", ("cache_n", "prompt_n"), "cache_n"
    ),
    continues_with_thinking_on=True,
    render=RenderRoute("/apply-template", "prompt"),
    # Asked again at once, it picks another slot while the cached one is still being freed.
    notices_hang_up_within=1.1,
    peeks="between",
    closes_after_stream=True,
    budget_advice="start llama-server without --reasoning-budget, which overrides the request",
)

ENGINES = (
    _engine(
        "vllm",
        owned_by="vllm",
        budget_fields=("thinking_token_budget",),
        budget_refusal_hint="reasoning_config",
        history_fields=("reasoning", "reasoning_content"),
        tokenize=_VLLM_TOKENIZE,
        running_count=USAGE_AS_RUNNING_COUNT,
        streamed_count_is_chunks=True,
        render=RenderRoute("/tokenize", "prompt", detokenize="/detokenize"),
        peeks="beside",
        budget_advice="start vLLM with --reasoning-parser, and without speculative decoding",
        usage_advice="use vLLM 0.28 or later with --reasoning-parser; no flag fixes its count outside ASCII",
    ),
    _engine(
        "sglang",
        owned_by="sglang",
        budget_fields=("custom_params.thinking_budget",),
        tokenize=_VLLM_TOKENIZE,
        running_count=USAGE_AS_RUNNING_COUNT,
        continues_inline=True,
        continues_with_thinking_on=True,
        format_needs_thinking_off=True,
        tool_choice_needs_thinking_off=True,
        render=RenderRoute("/tokenize", "text", omits=("add_generation_prompt",), detokenize="/detokenize"),
        peeks="between",
        budget_advice="start SGLang with --enable-strict-thinking and --reasoning-parser",
        usage_advice="start a recent SGLang with --reasoning-parser",
    ),
    _engine(
        "dynamo",
        owned_by="nvidia",
        model_key="context_window",
        budget_fields=("nvext.max_thinking_tokens",),
        rejects=FOREIGN_CONTAINERS,
        extensions=_SAMPLING | {"nvext", "guided_json", "guided_regex", "guided_choice", "guided_grammar"},
        running_count=USAGE_AS_RUNNING_COUNT,
        budget_advice="use a Dynamo worker that honours nvext.max_thinking_tokens",
        usage_advice="Dynamo reports reasoning_tokens from 1.5, with --dyn-reasoning-parser",
    ),
    _engine(
        "nim",
        budget_fields=("nvext.max_thinking_tokens",),
        null_content_beside_calls=True,
        budget_advice="start NIM with NIM_ENABLE_BUDGET_CONTROL=1",
    ),
    _LLAMACPP,
    replace(_LLAMACPP, name="demo", owned_by="thinkgate-demo"),  # the simulated backend of `--demo`
    _engine(
        "ollama",
        telltale_route="/api/version",
        thinking_switch="reasoning_effort",
        overriding_switch="reasoning.effort",
        only_cap_field="max_tokens",
        history_fields=("reasoning",),
        continues_with_thinking_on=True,
        format_needs_thinking_off=True,
        format_moves_reasoning_to_prompt=True,
        # The cap is for a version that does not know the debug field, and so would generate.
        render=RenderRoute(
            CHAT_PATH, "_debug_info.rendered_template", (("_debug_render_only", True), ("max_tokens", 1))
        ),
        raw_wire=RAW_WIRE,
        loaded_models_route="/api/ps",
        unload_route="/api/generate",
        has_ollama_api=True,
    ),
    _engine(
        "trtllm",
        owned_by="tensorrt_llm",
        budget_fields=("thinking_token_budget",),
        budget_refusal_hint="reasoning_parser",
        rejects=("nvext", *FOREIGN_CONTAINERS),
        extensions=_SAMPLING,
        tokenize=TokenizeRoute("/_internal/tokenize", "prompt", names_model=False),
        running_count=USAGE_AS_RUNNING_COUNT,
        can_continue=False,
        budget_advice="start trtllm-serve with --reasoning_parser",
    ),
    # It mostly fronts llama.cpp, but has that server's other routes under a path for each model.
    _engine(
        "llama-swap",
        owned_by="llama-swap",
        budget_fields=("thinking_budget_tokens", "reasoning_budget_tokens"),
        closing_line_field="reasoning_budget_message",
        own_cap_field="n_predict",
        repeat_penalty_field="repeat_penalty",
        continues_with_thinking_on=True,
        notices_hang_up_within=1.1,
    ),
    _engine(
        "koboldcpp",
        owned_by="koboldcpp",
        tokenize=TokenizeRoute("/api/extra/tokencount", "prompt", (("special", False),), names_model=False),
        continues_inline=True,
    ),
    _engine(
        "lmstudio",
        owned_by="organization_owner",
        thinking_switch="reasoning_effort",
        repeat_penalty_field="repeat_penalty",
    ),
    _engine("lmdeploy", owned_by="lmdeploy", continues_inline=True),
    _engine("mlx-lm", can_continue=False),
    _engine(
        "llama-cpp-python",
        owned_by="me",
        repeat_penalty_field="repeat_penalty",
        can_continue=False,
        streams_lack_usage=True,
        new_request_interrupts=True,
    ),
)
