"""The dialects of hosted APIs. None goes on from an unfinished message, so a cut uses the quoted form."""

from dataclasses import replace
from functools import partial

from proxy.dialects.dialect import FOREIGN_CONTAINERS, Dialect

_hosted = partial(Dialect, can_continue=False, may_be_strict=True)
# These refuse any field that they do not know.
_strict = partial(
    _hosted,
    thinking_switch="reasoning_effort",
    rejects=("nvext", *FOREIGN_CONTAINERS),
    extensions=frozenset({"logit_bias", "seed", "stop"}),
    may_be_strict=False,  # its own switch is already OpenAI's
)
_EVERY_EFFORT = frozenset({"none", "minimal", "low", "medium", "high", "xhigh"})

_OPENAI = _strict(
    "openai",
    hosts=("api.openai.com",),
    efforts=_EVERY_EFFORT,
    only_cap_field="max_completion_tokens",
    takes_temperature=False,
    history_fields=(),
    takes_pdf=True,
    shows_reasoning=False,
    relays_responses=True,
)

HOSTED = (
    _OPENAI,
    # A deployment's own URL has no Responses API.
    replace(
        _OPENAI,
        name="azure",
        hosts=("openai.azure.com", "cognitiveservices.azure.com", "services.ai.azure.com"),
        provider="azure.ai.openai",
        key_header="api-key",
        takes_pdf=False,
        relays_responses=False,
    ),
    _hosted(
        "openrouter",
        hosts=("openrouter.ai",),
        budget_fields=("reasoning.max_tokens",),
        budget_excludes=("reasoning.effort", "reasoning_effort"),
        budget_is_below_cap=True,
        budget_switches_thinking_on=True,
        efforts=_EVERY_EFFORT,
        thinking_switch="reasoning.enabled",
        history_fields=("reasoning", "reasoning_content"),
        takes_pdf=True,
    ),
    _hosted(
        "deepseek", hosts=("api.deepseek.com",), thinking_switch="thinking.type", calls_need_reasoning=True
    ),
    _hosted(
        "dashscope",
        hosts=("dashscope*.aliyuncs.com", "maas.aliyuncs.com"),
        budget_fields=("thinking_budget",),
        smallest_budget=1,
        budget_switches_thinking_on=True,
        thinking_switch="enable_thinking",
    ),
    _strict(
        "gemini",
        hosts=("generativelanguage.googleapis.com",),
        provider="gcp.gemini",
        extensions=frozenset({"extra_body", "stop"}),
        history_fields=(),
        shows_reasoning=False,
    ),
    _strict(
        "groq",
        hosts=("api.groq.com",),
        rejects=("nvext", "custom_params", "reasoning", "thinking"),
        extensions=frozenset({"reasoning_format", "seed", "stop"}),
        history_fields=("reasoning",),
    ),
    _strict(
        "cerebras",
        hosts=("api.cerebras.ai",),
        extensions=frozenset({"logit_bias", "reasoning_format", "seed", "stop"}),
        history_fields=("reasoning",),
    ),
    _strict(
        "mistral",
        hosts=("api.mistral.ai",),
        provider="mistral_ai",
        only_cap_field="max_tokens",
        extensions=frozenset({"prompt_mode", "random_seed", "safe_prompt", "stop"}),
        history_fields=(),
    ),
    _hosted(
        "xai", hosts=("api.x.ai",), provider="x_ai", thinking_switch="reasoning_effort", may_be_strict=False
    ),
    _hosted(
        "together",
        hosts=("api.together.xyz", "api.together.ai"),
        thinking_switch="reasoning.enabled",
        history_fields=("reasoning", "reasoning_content"),
    ),
    _hosted("zai", hosts=("api.z.ai", "open.bigmodel.cn"), thinking_switch="thinking.type"),
    _hosted(
        "moonshot",
        hosts=("api.moonshot.ai", "api.moonshot.cn"),
        thinking_switch="thinking.type",
        takes_temperature=False,
        calls_need_reasoning=True,
    ),
    _hosted("minimax", hosts=("api.minimax.io", "api.minimaxi.com"), thinking_switch="thinking.type"),
)
