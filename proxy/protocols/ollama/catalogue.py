"""What Ollama would say of a model, made up for a backend that is not Ollama."""

import hashlib

from proxy.core.codec import Json, dumps
from proxy.core.fields import count_at
from proxy.protocols.ollama.frames import timestamp

# Clients choose features by the version. The second field keeps another thinkgate from believing it.
VERSION = {"version": "0.24.0", "thinkgate": True}

_ARCHITECTURE = "unknown"
_DETAILS = {
    "parent_model": "",
    "format": "",
    "family": _ARCHITECTURE,
    "families": [_ARCHITECTURE],
    "parameter_size": "",
    "quantization_level": "",
}
_YEAR_10000 = 253_402_300_800  # some servers give milliseconds


def listed_model(entry: Json) -> Json:
    """An entry of /v1/models as one of /api/tags."""
    name, created = str(entry.get("id")), count_at(entry, "created") or 0
    return {
        "name": name,
        "model": name,
        "modified_at": timestamp(created if created < _YEAR_10000 else 0).decode(),
        "size": count_at(entry, "meta.size") or 0,
        "digest": hashlib.sha256(dumps(name)).hexdigest(),  # `ollama list` needs one
        "details": _DETAILS,
    }


def shown_model(context_window: int | None) -> Json:
    """The reply of /api/show. Clients offer tools and thinking only if it names them."""
    context = {f"{_ARCHITECTURE}.context_length": context_window} if context_window else {}
    return {
        "modelfile": "",
        "parameters": "",
        "template": "",
        "details": _DETAILS,
        "model_info": {"general.architecture": _ARCHITECTURE, **context},
        "capabilities": ["completion", "tools", "thinking"],
    }
