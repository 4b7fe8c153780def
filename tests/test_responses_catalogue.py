"""The catalogue that Codex asks /v1/models for."""

import pytest

from proxy.protocols.responses.catalogue import context_window_of

CATALOGUE = "/v1/models?client_version=1"


@pytest.mark.parametrize(
    "model, window",
    [({"max_model_len": 8}, 8), ({"context_window": 8}, 8), ({"meta": {"n_ctx": 8}}, 8), ({"meta": 8}, None)],
)
def test_the_window_is_read_in_each_backends_spelling(model, window):
    assert context_window_of(model) == window


async def test_it_lists_what_the_key_sees_with_the_settings(start_proxy):
    proxy = await start_proxy(
        keys={"a": {"key": "sk-a", "models": ["q"]}},
        aliases={"q": {"model": "m"}},
        context_window=4096,
        base_instructions="Mine.",
    )
    [entry] = (await (await proxy.get(CATALOGUE, headers={"Authorization": "Bearer sk-a"})).json())["models"]
    assert (entry["slug"], entry["context_window"], entry["base_instructions"]) == ("q", 4096, "Mine.")


async def test_an_unknown_window_is_left_out_with_a_warning(proxy, capsys):
    [entry] = (await (await proxy.get(CATALOGUE)).json())["models"]
    assert "context_window" not in entry and "set context_window" in capsys.readouterr().err
    assert "models" not in await (await proxy.get("/v1/models")).json()
