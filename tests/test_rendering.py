"""Judging a second call by its prompt, and probing by rendering. Every template here is made up."""

import pytest

from proxy.core.errors import ApiError
from proxy.core.fields import get
from proxy.dialects.known import DIALECTS
from proxy.reasoning.continuing.forms import Form
from proxy.reasoning.continuing.probing import Findings, Subject, probe
from proxy.reasoning.continuing.rendering import judge, tags_in
from proxy.reasoning.think_tags import KNOWN_TAGS, THINK, Style, Tags
from tests.support.pure import run_now

ASKED, END, REPLY = "<|user|>Why?", "<|im_end|>", "<|bot|>"
AGAIN, NO_TURN = "makes the model think again", "leaves no turn to answer in"
SQUARE = Tags("[THINK]", "[/THINK]")


def judged(second, first=END + REPLY, tops=("", "")):
    """Both prompts are given from the question on. The thought is "Because so"."""
    return judge(tops[0] + ASKED + first, tops[1] + ASKED + second, "Why?", "\nBecause so", KNOWN_TAGS)


@pytest.mark.parametrize(
    "reply, fault",
    [
        ("<think>Because so</think>\n", None),
        ("<think></think>\n", "loses the thought"),
        ("<think>Because</think>\n", "loses the thought"),
        ("<think>Because so", AGAIN),
        ("[THINK]Because so", AGAIN),
        ("<think>Because so</think><think>\n", AGAIN),
        (f"<think>Because so</think>{END}{REPLY}\n", AGAIN),
        (f"<think>Because so</think>{REPLY}", AGAIN),  # only a user's turn has the marker at its end
        (f"Because so{END}<|user|>Answer.{END}{REPLY}", AGAIN),
        (f"Because so{END}<|user|>Answer.{END}{REPLY}<think></think>", None),
        (f"<think>Because so</think>{END}\n", NO_TURN),
        (f"Because so{END}bot: ", None),
    ],
)
def test_faults(reply, fault):
    assert judged(END + REPLY + reply).fault == fault


@pytest.mark.parametrize(
    "end",
    [
        *("<|eot_id|>", "<my:eos>", "<｜end▁of▁sentence｜>", "<end_of_turn>", "<|END_OF_TEXT|>"),
        *("<turn|>", "<|end|>", "</s>", "<|return|>"),
    ],
)
def test_each_way_to_end_a_turn(end):
    assert judged(f"{END}{REPLY}<think>Because so</think>{end}").fault == NO_TURN


def test_a_marker_that_opens_the_reply_is_part_of_its_header():
    assert judged(f"{REPLY}\nnote Because so, see note", first=f"{REPLY}\nnote").fault is None


def test_a_first_prompt_that_ends_with_the_question_has_no_header_to_repeat():
    assert judged("<think>Because so</think>", first="\n").fault is None


def test_what_comes_before_the_question_is_not_judged():
    top = "Why? Start with <think>. Because so"
    assert judged(END + REPLY, tops=(top, top)).fault == "loses the thought"
    assert judged(f"{END}{REPLY}Because so\n", tops=(top, top)).fault is None


@pytest.mark.parametrize(
    "tops, fault",
    [(("<|think|>", ""), None), (("<|think|>", "<|think|>"), AGAIN), (("Effort: high", ""), AGAIN)],
)
def test_a_new_turn_is_fine_if_the_system_prompt_no_longer_asks_for_thinking(tops, fault):
    assert judged(f"{END}{REPLY}Because so{END}<|user|>Answer.{END}{REPLY}", tops=tops).fault == fault


def test_an_open_tag_is_a_fault_whatever_the_system_prompt_asks():
    assert judged(f"{END}{REPLY}<think>Because so", tops=("<|think|>", "")).fault == AGAIN


@pytest.mark.parametrize(
    "reply, odd",
    [
        ("<think>Because so</think>", False),
        ("<|channel|>analysis Because so<|start|><|channel|>final ", False),
        ("<think><think>Because so</think>", True),
        ("<think></think><think>Because so</think>", True),
        ("Because so</think>", True),
        ("<think>Because so</think></think>", True),
        (f"<think></think>Because so{END}<|user|>Answer.{END}{REPLY}<think></think>", False),
        ("[THINK][/THINK]<think>Because so</think>", True),
        ("<|channel|>final <think>Because so</think>", True),
        (f"<think>Because so</think>{END}{REPLY}", True),
        (f"Because so{END}<|user|>Answer.{END}{REPLY}", False),
    ],
)
def test_oddities(reply, odd):
    found = judged(END + REPLY + reply, tops=("<|think|>", ""))
    assert (found.fault, found.odd) == (None, odd)


@pytest.mark.parametrize("top, keeps_start", [("Think hard.", True), ("Be quick.", False)])
def test_a_changed_system_prompt_loses_the_cache(top, keeps_start):
    assert judged(f"{END}{REPLY}Because so", tops=("Think hard.", top)).keeps_start == keeps_start


def test_a_marker_adds_one_token_and_the_thought_none():
    assert judged(f"{END}{REPLY}<think>\nBecause so</think>\n").added_tokens == 3


@pytest.mark.parametrize(
    "reply, allows_tools",
    [
        ("Because so<|start|>bot<|channel|>final ", False),
        ("<|start|>bot<|channel|>final<think>Because so</think>", False),
        ("Because so<|start|>bot<|channel|>final ok<|start|>bot ", True),
        ("<think>Because so</think>", True),
    ],
)
def test_no_tool_can_be_called_from_the_final_channel(reply, allows_tools):
    assert judged(END + REPLY + reply).allows_tools == allows_tools


def test_tags_are_found_in_any_prompt_by_either_half():
    assert tags_in(["plain", "so [/THINK]"], KNOWN_TAGS) == SQUARE
    assert tags_in(["plain"], KNOWN_TAGS) is None


def template(*, keeps_field=True, opens_block=False, tags=THINK, tops=("", "")):
    """`tops` are the system prompts with thinking on and off."""

    def render(body):
        off = get(body, "chat_template_kwargs.enable_thinking") is False or "reasoning_effort" in body
        prompt, opening = tops[off], tags.opening if opens_block else ""
        for message in body["messages"]:
            thought = keeps_field and (message.get("reasoning") or message.get("reasoning_content"))
            if message["role"] == "user":
                prompt += f"<|user|>{message['content']}{END}"
            elif message is body["messages"][-1]:
                block = f"{tags.opening}{thought}{tags.closing}" if thought else opening
                return prompt + REPLY + block + message["content"]
            else:
                prompt += REPLY + message["content"] + END
        return prompt + REPLY + ("".join(tags) if off else opening)

    return render


class Server:
    """A Prober with each dialect's rendering route. `status` maps a request to an error's status, or None."""

    def __init__(self, render, status=lambda body: None):
        self.render, self.status, self.posts, self.generated = render, status, [], False

    async def post(self, path, body):
        self.posts.append((path, body))
        if path == "/detokenize":
            text = "".join(map(chr, body["tokens"]))
            return {"prompt": text, "text": text}
        if status := self.status(body):
            raise ApiError(status, "no")
        prompt = self.render(body)
        if path == "/tokenize":
            return {"tokens": list(map(ord, prompt))}
        return (
            {"_debug_info": {"rendered_template": prompt}}
            if "_debug_render_only" in body
            else {"prompt": prompt}
        )

    async def generate(self, body, known, *, until_it_thinks):
        self.generated = True
        raise ApiError(503, "busy")

    async def together(self, probes):
        return [await each for each in probes]


def findings(server, dialect="llamacpp", field="reasoning", only=None, switches=()):
    return run_now(probe(server, Subject("m", switches, only, KNOWN_TAGS), DIALECTS[dialect], Style(field)))


@pytest.mark.parametrize(
    "dialect, paths",
    [
        ("llamacpp", {"/apply-template"}),
        ("ollama", {"/v1/chat/completions"}),
        ("vllm", {"/tokenize", "/detokenize"}),
        ("sglang", {"/tokenize", "/detokenize"}),
    ],
)
def test_each_route_shows_a_lost_thought_with_nothing_generated(dialect, paths):
    server = Server(template(keeps_field=False))
    found = findings(server, dialect)
    assert found.complete and found.working[0].name == "inline" and found.working[0].opens_tag
    assert found.faults == dict.fromkeys([Form("field", "left"), Form("field", "off")], "loses the thought")
    assert {path for path, _ in server.posts} == paths and not server.generated


def test_tokens_become_text_with_their_markers_and_a_route_gets_no_field_that_it_refuses():
    server = Server(template(), lambda body: "add_generation_prompt" in body and 400)
    assert not findings(server, "sglang").faults
    assert {(body["model"], body["skip_special_tokens"]) for _, body in server.posts[1::2]} == {("m", False)}


@pytest.mark.parametrize("dialect, thinking", [("llamacpp", "left"), ("vllm", "off")])
def test_thinking_is_left_on_unless_the_parser_would_take_the_answer_for_reasoning(dialect, thinking):
    assert findings(Server(template()), dialect).working[0] == Form("field", thinking)


def test_with_no_parser_thinking_is_left_on_and_the_thought_stays_inline():
    assert findings(Server(template()), "vllm", field=None).working[0] == Form("inline", "left")


def test_forms_that_keep_the_start_come_first():
    working = findings(Server(template(tops=("Think.", "Do not.")))).working
    assert [form.thinking for form in working[:3]] == ["left", "left", "off"]
    render = template()
    changed_by_a_field = Server(lambda body: "Go on. " * ("reasoning_content" in str(body)) + render(body))
    assert findings(changed_by_a_field).working[0] == Form("inline", "left")


def test_a_plain_quote_is_better_than_a_doubled_think_block():
    def render(body):
        empty_block = "<think></think>" if len(body["messages"]) > 1 else ""
        return template(keeps_field=False)(body).replace(REPLY, REPLY + empty_block, 1)

    assert findings(Server(render), "vllm").working[0] == Form("quoted", "off")


def test_a_tag_that_the_template_writes_is_its_own_and_is_not_doubled():
    best = findings(Server(template(keeps_field=False, opens_block=True, tags=SQUARE))).working[0]
    assert (best, best.tags) == (Form("inline", "left", opens_tag=False), SQUARE)


def test_tags_that_only_the_field_shows_are_found():
    server = Server(lambda body: template(tags=SQUARE)(body).replace("[THINK][/THINK]", ""))
    assert findings(server, only="inline").working[0].tags == SQUARE


def test_tags_that_only_show_with_thinking_off_are_found():
    assert findings(Server(template(keeps_field=False, tags=SQUARE))).working[0].tags == SQUARE


def test_what_the_judge_measured_stays_with_the_form():
    render = template()
    best = findings(
        Server(lambda body: render(body).replace("</think>", "</think><|channel|>final"))
    ).working[0]
    assert (best.added_tokens, best.allows_tools) == (5, False)


@pytest.mark.parametrize("status, complete", [(400, True), (422, True), (429, False), (500, False)])
def test_a_refusal_is_a_fault_and_any_other_error_tells_nothing(status, complete):
    found = findings(Server(template(), lambda body: "continue_final_message" in body and status))
    assert (found.working, found.complete) == ([Form("quoted", "off")], complete)
    assert set(found.faults.values()) == ({"is refused"} if complete else set())


@pytest.mark.parametrize("server", [Server(template(), lambda _: 404), Server(lambda _: "something else")])
def test_with_no_prompt_to_see_it_generates(server):
    findings(server)
    assert server.generated


def test_a_busy_route_is_not_taken_for_a_missing_one():
    server = Server(template(), lambda _: 503)
    assert findings(server) == Findings() and not server.generated


def test_the_clients_switch_is_rendered_and_is_switched_off_too():
    server = Server(template())
    findings(server, only="quoted", switches=(("chat_template_kwargs.thinking", True),))
    assert server.posts[0][1]["chat_template_kwargs"] == {"thinking": True}
    assert server.posts[-1][1]["chat_template_kwargs"] == {"thinking": False, "enable_thinking": False}
