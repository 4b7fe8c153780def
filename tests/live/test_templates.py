"""With each family's real template, the second call's prompt keeps the thought, or there is no cut.

A stand-in plays the model, thinkgate probes the real server, and that server's chat route then shows the
prompt of the second call. Each expected prompt was read, and owes nothing to thinkgate's own judge.
vLLM's cases need LIVE_SERVERS to name one that was started with --trust-request-chat-template.
"""

import contextlib

import pytest

from proxy.reasoning.planning.budget import BudgetPolicy
from tests.live import servers
from tests.live.calls import call, first_model, read
from tests.live.stand_in import THINKS_FOR, StandIn
from tests.live.templates import TRL, template_file
from tests.support.model import form_of
from tests.support.wire import CHAT

pytestmark = pytest.mark.live

QUESTION = "What is 6 x 7?"
CHATML = "<|im_end|>\n<|im_start|>assistant\n"
EMPTY = "<think>\n\n</think>\n"
ASKS = "Now give your final answer."

QWEN3, QWQ, R1 = "Qwen-Qwen3-0.6B", "Qwen-QwQ-32B", "deepseek-ai-DeepSeek-R1-Distill-Qwen-32B"
GLM, SMOLLM3 = "GLM-4.7-Flash", "HuggingFaceTB-SmolLM3-3B"

# Each has the form, and the prompt after the question with {} for the thought.
LLAMACPP = {
    QWEN3: ("field", CHATML + "<think>\n{}\n</think>\n\n\n"),
    "Qwen3.5-4B": ("field", CHATML + "<think>\n{}\n</think>\n\n\n"),
    QWQ: ("field", CHATML + "<think>{}</think>\n"),
    R1: ("field", "<｜Assistant｜><think>{}</think>\n"),
    "deepseek-ai-DeepSeek-V3.1": ("field", "<｜Assistant｜><think>{}</think>\n"),
    "deepseek-ai-DeepSeek-V3.2": ("field", "<｜Assistant｜><think>{}</think>\n"),
    "openai-gpt-oss-120b": (
        "field",
        "<|end|><|start|>assistant<|channel|>analysis<|message|>{}"
        "<|end|><|start|>assistant<|channel|>final<|message|>\n",
    ),
    GLM: ("field", "<|assistant|><think>{}</think>\n"),
    "Kimi-K2-Thinking": ("field", "<|im_end|><|im_assistant|>assistant<|im_middle|><think>{}</think>\n"),
    "MiniMax-M2": ("field", "[e~[\n]~b]ai\n<think>\n{}\n</think>\n\n\n"),
    "NVIDIA-Nemotron-3-Nano-30B-A3B-BF16": ("field", CHATML + "<think>\n{}\n</think>\n\n"),
    "NVIDIA-Nemotron-Nano-v2": ("inline", "\n<SPECIAL_11>Assistant\n<think>\n{}\n</think>\n\n"),
    "mistralai-Ministral-3-14B-Reasoning-2512": ("field", "[/INST][THINK]{}[/THINK]\n"),
    "google-gemma-4-31B-it": ("field", "<turn|>\n<|turn>model\n<|channel>thought\n{}<channel|>\n"),
    "ByteDance-Seed-OSS": ("field", "<seed:eos><seed:bos>assistant\n<seed:think>{}</seed:think>\n\n"),
    SMOLLM3: ("field", CHATML + "<think>{}</think>\n"),
    "ibm-granite-granite-3.3-2B-Instruct": (
        "field",
        "<|end_of_text|>\n<|start_of_role|>assistant<|end_of_role|><think>{}</think>\n",
    ),
}
VLLM = {
    QWEN3: ("field, thinking off", CHATML + "<think>\n{}\n</think>\n\n"),
    QWQ: ("inline, thinking off", CHATML + "<think>\n{}\n</think>\n\n"),
    # llama.cpp's copy of this template has a thinking switch, which TRL's lacks.
    R1: (
        "quoted, thinking off",
        "<｜Assistant｜>{}<｜end▁of▁sentence｜><｜User｜>" + ASKS + "<｜Assistant｜><think>\n</think>",
    ),
    GLM: ("field, thinking off", "<|assistant|><think>{}</think>"),
    SMOLLM3: (
        "quoted, thinking off",
        f"{CHATML}{EMPTY}{{}}<|im_end|>\n<|im_start|>user\n{ASKS}{CHATML}{EMPTY}",
    ),
    "NVIDIA-Nemotron-Nano-v2": ("inline, thinking off", "\n<SPECIAL_11>Assistant\n<think>\n{}\n</think>"),
}
# These are built in. The first of each key is the renderer, and the second the parser.
OLLAMA = {
    ("qwen3.5", "qwen3.5"): ("field", CHATML + "<think>\n{}\n</think>\n\n"),
    ("glm-4.7", "glm-4.7"): ("field, thinking off", "<|assistant|><think>{}</think>\n<|assistant|></think>"),
    ("nemotron-3-nano", "nemotron-3-nano"): (
        "field, thinking off",
        CHATML + "<think>\n{}\n</think><|im_end|>\n\n<|im_start|>assistant\n<think></think>",
    ),
    ("deepseek3.1", "deepseek3"): (
        "quoted, thinking off",
        "<｜Assistant｜></think>{}<｜end▁of▁sentence｜><｜User｜>" + ASKS + "<｜Assistant｜></think>",
    ),
    ("gemma4", "gemma4"): (
        "quoted, thinking off",
        "<turn|>\n<|turn>model\n{}<turn|>\n<|turn>user\n" + ASKS + "<turn|>\n<|turn>model\n",
    ),
}
DROPS_THINKING = """{{ range $at, $_ := .Messages }}{{ $last := eq (len (slice $.Messages $at)) 1 -}}
<|im_start|>{{ .Role }}
{{ .Content }}{{ if not (and $last (eq .Role "assistant")) }}<|im_end|>
{{ if $last }}<|im_start|>assistant
{{ end }}{{ end }}{{ end }}"""


@pytest.fixture
def cut(aiohttp_server, start_proxy):
    """Ask through thinkgate with a small budget, and give its reply and the calls that it made."""

    async def run(url, model, fields=None, **options):
        stand_in = StandIn(url, fields or {})
        proxy = await start_proxy(upstream=str((await aiohttp_server(stand_in.app)).make_url("")))
        messages = [{"role": "user", "content": QUESTION}]
        reply = await proxy.chat(model=model, messages=messages, thinking_token_budget=4, **options)
        return await reply.json(), stand_in.calls

    return run


@pytest.fixture
def vllm():
    return servers.GIVEN.get("vllm") or pytest.skip("set LIVE_SERVERS=vllm=URL to a running vLLM")


@pytest.fixture(scope="module")
def ollama():
    with contextlib.ExitStack() as stack:
        yield servers.GIVEN.get("ollama") or stack.enter_context(servers.ollama())


@pytest.fixture
def ollama_model(ollama):
    """Make a model that has the served one's weights, and a template or a renderer of its own."""
    name = "thinkgate-template-test"

    def create(**recipe):
        call(f"{ollama}/api/create", {"model": name, "from": first_model(ollama), "stream": False, **recipe})
        return name

    yield create
    read(f"{ollama}/api/delete", {"model": name}, "DELETE")


def one_token(url, request, **fields):
    streaming = ("stream", "stream_options")
    whole = {name: value for name, value in request.items() if name not in streaming}
    return call(url + CHAT, whole | {"max_tokens": 1, "temperature": 0, **fields})


def llamacpp_prompt(url, request):
    # gpt-oss's parser fails the request unless the model's token could begin a marker.
    return one_token(url, request, logit_bias=[["<", 100]])["__verbose"]["prompt"]


def vllm_prompt(url, request):
    tokens = one_token(url, request, return_token_ids=True)["prompt_token_ids"]
    return call(f"{url}/detokenize", {"model": request["model"], "tokens": tokens})["prompt"]


def ollama_prompt(url, request):
    return one_token(url, request, _debug_render_only=True)["_debug_info"]["rendered_template"]


def assert_kept(reply, second, prompt, expected):
    thought = reply["choices"][0]["message"]["reasoning"] + BudgetPolicy().closing_line
    switches = [*second.get("chat_template_kwargs", {}).values(), second.get("reasoning_effort")]
    is_off = False in switches or "none" in switches
    form = form_of(second)[0] + (", thinking off" if is_off else "")
    assert (form, prompt.partition(QUESTION)[2]) == (expected[0], expected[1].format(thought))
    assert reply["thinkgate"]["budget_outcome"] == "cut"


def assert_uncut(reply, calls):
    assert len(reply["choices"][0]["message"]["reasoning"].split()) == THINKS_FOR and len(calls) == 1
    assert reply["thinkgate"]["budget_outcome"] == "overrun"


@pytest.mark.parametrize("family", LLAMACPP)
async def test_on_llamacpp(cut, family):
    # A reply shows its prompt only when the server is verbose.
    with servers.llamacpp("--verbose", "--chat-template-file", template_file(family)) as url:
        reply, calls = await cut(url, first_model(url))
        first, second = (llamacpp_prompt(url, request) for request in calls)
    assert_kept(reply, calls[1], second, LLAMACPP[family])
    assert first.partition(QUESTION)[0] == second.partition(QUESTION)[0], "the cache would be lost"


async def test_gpt_oss_is_not_cut_where_it_could_no_longer_call_a_tool(cut):
    with servers.llamacpp("--chat-template-file", template_file("openai-gpt-oss-120b")) as url:
        assert_uncut(
            *await cut(url, first_model(url), tools=[{"type": "function", "function": {"name": "f"}}])
        )


@pytest.mark.parametrize("family", VLLM)
async def test_on_vllm(cut, vllm, family):
    # Two of these copies think only when asked to.
    thinking = {"chat_template_kwargs": {"enable_thinking": True}} if family in (QWQ, R1) else {}
    template = {"chat_template": template_file(family).read_text()}
    reply, [_, second] = await cut(vllm, first_model(vllm), template, **thinking)
    assert_kept(reply, second, vllm_prompt(vllm, second), VLLM[family])


async def test_on_vllm_r1_is_not_cut_with_a_template_that_has_no_switch(cut, vllm):
    template = {"chat_template": template_file("deepseek_r1_distill", TRL).read_text()}
    assert_uncut(*await cut(vllm, first_model(vllm), template))


@pytest.mark.parametrize("renderer, parser", OLLAMA)
async def test_on_ollama(cut, ollama, ollama_model, renderer, parser):
    reply, [_, second] = await cut(ollama, ollama_model(renderer=renderer, parser=parser))
    assert_kept(reply, second, ollama_prompt(ollama, second), OLLAMA[renderer, parser])


async def test_on_ollama_with_a_template_that_drops_thinking(cut, ollama, ollama_model):
    reply, [_, second] = await cut(ollama, ollama_model(template=DROPS_THINKING))
    expected = ("inline", CHATML + "<think>\n{}\n</think>\n\n")
    assert_kept(reply, second, ollama_prompt(ollama, second), expected)


async def test_on_ollama_olmo_is_not_cut_since_every_turn_opens_a_think_block(cut, ollama, ollama_model):
    assert_uncut(*await cut(ollama, ollama_model(renderer="olmo3-think", parser="olmo3-think")))
