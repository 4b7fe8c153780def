"""Asking a backend that loads models on demand about one of them."""

from proxy.core.codec import Json
from proxy.core.errors import ApiError
from proxy.dialects.dialect import Dialect
from proxy.upstream.backend import Backend, Headers

_TIMEOUT_S = 2


def full_name(model: str) -> str:
    """The one spelling of a name that has several."""
    return model.lower() if ":" in model.rpartition("/")[2] else f"{model.lower()}:latest"


async def loaded_model(backend: Backend, dialect: Dialect, model: str, headers: Headers) -> Json | None:
    """The model's entry, if the backend says that it is loaded."""
    if dialect.loaded_models_route is None:
        return None
    try:
        _, listing = await backend.ask(dialect.loaded_models_route, headers, _TIMEOUT_S)
    except ApiError:
        return None
    loaded = (listing or {}).get("models")
    for entry in loaded if isinstance(loaded, list) else ():
        if isinstance(entry, dict) and full_name(str(entry.get("name"))) == full_name(model):
            return entry
    return None
