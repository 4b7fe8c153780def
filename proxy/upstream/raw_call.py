"""What Ollama is asked before a second call goes as a raw generation. dialects/raw_generation.py says why."""

import re

from proxy.core.charges import Chargeable
from proxy.core.codec import Json
from proxy.core.errors import ApiError, bad_gateway
from proxy.core.fields import get
from proxy.dialects.dialect import Dialect
from proxy.upstream.backend import Backend, Headers

_SHOW_PATH = "/api/show"
_SHOW_TIMEOUT_S = 10
_NAMES_A_PARSER = re.compile(r"^PARSER ", re.MULTILINE)


async def chat_drops_format(backend: Backend, model: str, headers: Headers) -> bool:
    try:
        _, shown = await backend.ask(_SHOW_PATH, headers, _SHOW_TIMEOUT_S, {"model": model})
    except ApiError:
        return False
    return bool(_NAMES_A_PARSER.search(str((shown or {}).get("modelfile"))))


async def rendered_prompt(
    backend: Backend, dialect: Dialect, request: Json, headers: Headers, charges: Chargeable
) -> str:
    assert dialect.render
    path, asking = dialect.wire.encode(request | dict(dialect.render.options) | {"stream": False})
    status, reply = await backend.ask(path, headers, backend.settings.idle_timeout, asking, charges)
    if not isinstance(prompt := get(reply or {}, dialect.render.prompt_at), str):
        raise bad_gateway(f"The backend {backend.name} did not render the second call (status {status}).")
    return prompt
