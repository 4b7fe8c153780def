"""/api/embed and the older /api/embeddings, in the terms of /v1/embeddings."""

from typing import Annotated, Any

from pydantic import BeforeValidator, Field, PositiveInt

from proxy.core.codec import Json
from proxy.core.errors import bad_gateway
from proxy.core.fields import Fields, ListOf, count_at, read_fields


def _as_list(value: Any) -> Any:
    return [] if value in (None, "") else [value] if isinstance(value, str) else value


class EmbedFields(Fields):
    input: Annotated[ListOf[str], BeforeValidator(_as_list)] = Field(default_factory=list)
    dimensions: PositiveInt | None = None


class OlderFields(Fields):
    prompt: str | None = None


def embeddings_request(body: Json, model: str, *, is_older: bool) -> Json:
    """Its `input` is empty if the client only wants the model loaded."""
    fields = read_fields(EmbedFields, {"input": read_fields(OlderFields, body).prompt} if is_older else body)
    dimensions = {"dimensions": fields.dimensions} if fields.dimensions else {}
    return {"model": model, "input": fields.input, **dimensions}


def embeddings_reply(reply: Json, count: int, model: str, *, is_older: bool) -> Json:
    """`count` is how many texts were sent, and `model` is the client's name for it."""
    entries = reply.get("data")
    is_whole = isinstance(entries, list) and len(entries) == count and all(map(_has_a_vector, entries))
    if not (is_whole and isinstance(entries, list)):
        raise bad_gateway("The backend did not answer with an embedding for each input.")
    vectors = [entry["embedding"] for entry in sorted(entries, key=lambda each: count_at(each, "index") or 0)]
    if is_older:
        return {"embedding": vectors[0] if vectors else []}
    tokens = count_at(reply, "usage.prompt_tokens")
    return {"model": model, "embeddings": vectors, **({"prompt_eval_count": tokens} if tokens else {})}


def _has_a_vector(entry: Any) -> bool:
    return isinstance(entry, dict) and isinstance(entry.get("embedding"), list)
