"""After a cut, a real reasoning model answers and stops.

REAL_SERVERS="llamacpp=URL,ollama=URL" names running servers, or one of them, whose first model is such
a model. llama.cpp needs --metrics, and both should have eight slots. Every reply is kept in build/live/real.
"""

import json
import os
import re
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.live import servers
from tests.live.calls import chat, first_model, read, reasoning_of
from tests.support.process import thinkgate

pytestmark = pytest.mark.live

URLS = servers.named_by("REAL_SERVERS")
BUDGET, CAP = 48, 128
QUESTIONS = {
    "What is 17 * 23?": "391",
    "What is the capital of Australia?": "Canberra",
    "How many minutes are there in three and a half hours?": "210",
    "What is the next prime number after 31?": "37",
    "Which planet is the fourth from the Sun?": "Mars",
    "What is 15% of 240?": "36",
    "What is the chemical symbol of gold?": "Au",
    "A train goes 180 km in 2 hours. What is its speed in km/h?": "90",
}
PROMPTS = [f"{question} Reply with the answer alone." for question in QUESTIONS]
# A tag, the name of a role, or the words with which such a model reasons.
STILL_THINKING = re.compile(r"</?think>|^\s*(user|assistant)\b|\b(okay|wait|hmm|let me)\b", re.IGNORECASE)


def url_of(name):
    return URLS.get(name) or pytest.skip(
        f"set REAL_SERVERS={name}=URL to a server with a real reasoning model"
    )


def ask_all(url, prompts=PROMPTS, **fields):
    model = first_model(url)
    with ThreadPoolExecutor(len(prompts)) as pool:
        return list(pool.map(lambda prompt: chat(url, model, prompt, **fields), prompts))


def ask_with_budget(url, label, prompts=PROMPTS):
    replies = ask_all(url, prompts, max_tokens=CAP, nvext={"max_thinking_tokens": BUDGET})
    (kept := servers.HOME / "real").mkdir(parents=True, exist_ok=True)
    (kept / f"{label}.json").write_text(json.dumps(replies, indent=1))
    return replies


def uncut_prompt_tokens(url):
    return [reply["usage"]["prompt_tokens"] for reply in ask_all(url, max_tokens=1)]


def prompt_tokens_read(url):
    """How many prompt tokens llama.cpp has had to read, which leaves out those that its cache served."""
    return float(re.search(r"^llamacpp:prompt_tokens_total (\S+)", read(f"{url}/metrics"), re.MULTILINE)[1])


def answer_of(reply):
    content = reply["choices"][0]["message"]["content"] or ""
    # Where the reasoning comes in the content, the answer is what follows its block.
    return re.sub(r"^\s*<think>.*?</think>", "", content, count=1, flags=re.DOTALL).strip()


def assert_clean_answers(replies, cut_by):
    clean = right = 0
    for reply, expected in zip(replies, QUESTIONS.values(), strict=True):
        answer, finish, report = answer_of(reply), reply["choices"][0]["finish_reason"], reply["thinkgate"]
        print(f"{answer!r} {finish} {report}")
        was_cut = report.get("cut") == {"by": cut_by, "reason": "budget"} and bool(reasoning_of(reply))
        clean += was_cut and finish == "stop" and bool(answer) and not STILL_THINKING.search(answer)
        right += expected in answer
        assert "think>" not in answer or report["budget_outcome"] == "overrun"
    print(f"{clean} were cut and ended cleanly; {right} hold the right answer")
    assert clean >= len(QUESTIONS) - 1


def test_after_llamacpps_own_cut():
    with thinkgate("--upstream", url_of("llamacpp")) as proxy:
        assert_clean_answers(ask_with_budget(proxy.url, "llamacpp"), cut_by="backend")


def test_after_thinkgates_cut_on_llamacpp_which_keeps_its_cache():
    url = url_of("llamacpp")
    with thinkgate("--upstream", url, env=os.environ | {"THINKGATE_CUT_BY": "thinkgate"}) as proxy:
        ask_with_budget(proxy.url, "llamacpp-warm-up", PROMPTS[:1])  # the setting waits for a known form
        uncut, before = uncut_prompt_tokens(url), prompt_tokens_read(url)
        replies = ask_with_budget(proxy.url, "llamacpp-cut-by-thinkgate")
        read_in_all = prompt_tokens_read(url) - before
    usages = [reply["usage"] for reply in replies]
    read_first = sum(
        usage["prompt_tokens"] - usage["prompt_tokens_details"]["cached_tokens"] for usage in usages
    )
    read_again = (read_in_all - read_first) / len(replies)
    print(f"prompt_tokens: {[usage['prompt_tokens'] for usage in usages]}, and with no cut {uncut}")
    print(f"first calls read {read_first} tokens; a second call read {read_again:.1f} on average")
    assert_clean_answers(replies, cut_by="thinkgate")
    assert [usage["prompt_tokens"] for usage in usages] == uncut
    # Without the cache, it would read the whole thought and the prompt before it.
    assert 0 < read_again < BUDGET


def test_after_thinkgates_cut_on_ollama():
    url = url_of("ollama")
    uncut = uncut_prompt_tokens(url)
    with thinkgate("--upstream", url) as proxy:
        replies = ask_with_budget(proxy.url, "ollama")
    reported = [reply["usage"]["prompt_tokens"] for reply in replies]
    print(f"prompt_tokens: {reported}, and with no cut {uncut}")
    assert_clean_answers(replies, cut_by="thinkgate")
    # Ollama has no tokenizer route and no running count, so this one is worked out from the second call's.
    assert reported == pytest.approx(uncut, abs=4)
