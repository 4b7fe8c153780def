from unittest import mock

import pytest
from aiohttp import web

from proxy.check.run import IS_A_THINKGATE, run_check
from proxy.config.settings import Settings
from proxy.core.errors import StartupError
from proxy.upstream import routing
from tests.support.backend import Stream
from tests.support.model import Model
from tests.support.process import free_port
from tests.support.wire import HI, stream_of, tokens, usage


def model(thinks_for):
    """It ignores budgets, reports no reasoning count, and has no Responses route."""

    def script(body):
        if "messages" not in body:
            return web.Response(status=404)
        thought = 0 if body.get("continue_final_message") else thinks_for
        deltas = [*tokens("reasoning", thought), {"content": "A"}]
        kept = deltas[: body["max_tokens"]]
        return Stream(stream_of(kept, "stop" if kept == deltas else "length", usage(9, len(kept))))

    return script


async def check(url, **options):
    return await run_check(Settings(upstream=url, **options), None, lambda step: None)


def holds(verdicts):
    return [verdict.holds for verdict in verdicts.values()]


async def test_thinkgate_mends_what_the_backend_breaks(backend):
    backend.script = model(thinks_for=60)
    report = await check(backend.url)
    assert (holds(report.alone), holds(report.through)) == ([False, False, True], [True, True, True])
    assert report.as_json()["passed"] is True and "--reasoning-parser" in report.as_table()


async def test_a_promise_that_fails_through_thinkgate_fails_the_check(backend):
    backend.script = model(thinks_for=60)
    assert (await check(backend.url, enforce=False)).passed is False


async def test_a_model_that_does_not_reason_proves_nothing(backend):
    backend.script = model(thinks_for=0)
    report = await check(backend.url)
    assert holds(report.through) == [None] * 3 and report.as_table().count("could not tell") == 8


async def test_an_unreachable_backend_is_one_message():
    with pytest.raises(StartupError, match="cannot be reached"):
        await check(f"http://127.0.0.1:{free_port()}")


async def test_the_check_shows_the_form_and_fails_where_a_fixed_one_loses_the_thought(start_backend):
    backend = await start_backend("someone")
    backend.script = backend.probe_script = Model(keeps=("inline", "quoted"))
    report = await check(backend.url)
    assert (report.passed, report.as_json()["cut"]["form"]) == (True, "inline")
    report = await check(backend.url, continuation="field")
    assert not report.passed
    assert "field form loses the thought" in report.as_table() and "continuation: auto" in report.as_table()


async def test_a_backends_own_cut_that_leaks_fails_the_check(start_backend):
    backend = await start_backend("someone")
    backend.probe_script = model_ = Model()
    leak = Stream(stream_of([*tokens("reasoning", 16), {"content": "hm</think>A"}], counts=usage(9, 20, 16)))
    backend.script = lambda body: leak if "thinking_token_budget" in body else model_(body)
    report = await check(backend.url)
    assert (report.own_cut.holds, report.passed) == (
        False,
        False,
    ) and "cut_by: thinkgate" in report.cut.advice


async def test_an_estimate_is_not_confirmed_by_the_same_estimate(start_backend):
    backend = await start_backend("library")
    backend.script = model(thinks_for=60)
    report = await check(backend.url)
    assert (holds(report.alone), holds(report.through)) == ([False, False, True], [None, None, True])
    assert report.passed and "no tokenizer" in report.as_table() and "--tokenizer" in report.as_table()


async def test_the_check_says_if_its_upstream_is_itself_a_thinkgate(backend, proxy):
    backend.script = model(thinks_for=60)
    assert (await check(backend.url)).warnings == []
    assert (await check(str(proxy.make_url("")))).warnings == [IS_A_THINKGATE]


@pytest.mark.parametrize("count, verdicts", [(1, [True, True]), (3, [None, False])])
async def test_a_backends_own_count_is_something_to_go_by(start_backend, count, verdicts):
    def script(body):
        length = body.get("thinking_token_budget", 60)
        counts = usage(9, length * count + 1, length * count)
        return Stream(stream_of([*tokens("reasoning", length), {"content": "A"}], counts=counts))

    backend = await start_backend("someone")
    backend.script = script
    assert holds((await check(backend.url)).alone)[:2] == verdicts


@pytest.mark.parametrize("in_upstream", [False, True])
async def test_settings_that_give_budgets_do_not_change_the_checks_requests(backend, in_upstream):
    backend.script = model(thinks_for=60)
    await check(backend.url)
    plain, backend.seen = backend.seen, []
    options = {"default_budget": 4, "max_budget": 8, "answer_reserve": 299}
    options |= dict.fromkeys(("break_loops", "ensure_answer", "stop_when_sure"), True)
    source = (
        {"upstreams": [{"url": backend.url, **options}]}
        if in_upstream
        else {"upstream": backend.url, **options}
    )
    await run_check(Settings(api_key="secret", **source), None, lambda step: None)
    assert backend.seen == plain


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"dialect": "vllm"},
        {"dialect": "openai"},
        {"max_budget": 99},
        {"break_loops": True},
        {"ensure_answer": True},
        {"messages": "translate", "responses": "relay"},
        {"messages": "relay", "max_budget": 99},
        {"messages": "relay", "strict_budget": True},
        {"relay_routes": ["/v1/*", "!/v1/completions", "!/v1/messages"]},
    ],
    ids=str,
)
async def test_the_routes_that_it_names_are_those_that_are_relayed(start_backend, start_proxy, options):
    backend = await start_backend("someone")
    report = await check(backend.url, **options)
    proxy = await start_proxy(upstream=backend.url, **options)
    backend.requests.clear()
    bodies = {
        "/v1/messages": {"max_tokens": 999, "messages": [HI]},
        "/v1/responses": {"input": "hi"},
        "/v1/completions": {"prompt": "hi"},
    }
    for path, body in bodies.items():
        await (await proxy.post(path, json={"model": "m", **body})).read()
    relayed = {request.path for request, _ in backend.requests} & bodies.keys()
    assert (
        report.as_json()["relayed"].keys()
        == relayed
        == {path for path in bodies if path in report.as_table()}
    )


@pytest.mark.parametrize(
    "owner, options, warns",
    [
        ("someone", {"stop_when_sure": True}, True),
        ("someone", {"aliases": {"sure": {"model": "m", "stop_when_sure": True}}}, True),
        ("vllm", {"stop_when_sure": True, "dialect": "ollama"}, True),
        ("vllm", {"stop_when_sure": True}, False),
        ("someone", {}, False),
    ],
)
async def test_the_check_and_start_up_say_once_that_a_backend_cannot_peek(
    start_backend, start_proxy, owner, options, warns
):
    backend = await start_backend(owner)
    with mock.patch.object(routing, "log") as log:
        assert ("stop_when_sure" in (await check(backend.url, **options)).as_table()) is warns
        proxy = await start_proxy(upstream=backend.url, **options)
        await proxy.chat()
        proxy.gateway.router.upstreams[0].backend.outages += 1
        await proxy.chat()
    assert ["stop_when_sure" in each.args[0] for each in log.warning.call_args_list] == [True] * warns
