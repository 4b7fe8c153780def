"""Reading and editing the fields of a request. Edits copy, so the client's body stays as it came."""

from functools import lru_cache
from typing import Annotated, Any, TypeVar

from pydantic import BaseModel, ConfigDict, Field, InstanceOf, ValidationError

from proxy.core.codec import Json
from proxy.core.errors import bad_request

# An object that is checked but, unlike a `dict` field, not copied.
Object = InstanceOf[Json]

T = TypeVar("T")

# Checking stops at the first bad entry. Otherwise pydantic builds an error for each of a million.
ListOf = Annotated[list[T], Field(fail_fast=True)]


class Fields(BaseModel):
    """The fields that thinkgate reads from a JSON object. It ignores the rest."""

    model_config = ConfigDict(strict=True, frozen=True, defer_build=True)


FieldsT = TypeVar("FieldsT", bound=Fields)


def read_fields(model: type[FieldsT], value: Any, at: str = "") -> FieldsT:
    """Validate `value`, found at the path `at`, or raise a 400 that names the field."""
    try:
        fields: FieldsT = model.__pydantic_validator__.validate_python(value)  # all that model_validate does
        return fields
    except ValidationError as error:
        problem = error.errors(include_input=False)[0]
        steps = "".join(f"[{step}]" if isinstance(step, int) else f".{step}" for step in problem["loc"])
        param = (at + steps).removeprefix(".")
        if problem["type"] == "missing":
            raise bad_request(f"`{param}` is required.", param, "missing_required_parameter") from None
        wants_object = problem["type"] in ("model_type", "dict_type", "is_instance_of")
        reason = "Input should be an object" if wants_object else problem["msg"].removeprefix("Value error, ")
        raise bad_request(f"`{param}` is invalid: {reason}.", param) from None


def get(body: Json, path: str) -> Any:
    """The value at a name or a dotted path, or None."""
    if "." not in path:
        return body.get(path)
    value: Any = body
    for name in _steps_of(path):
        if not isinstance(value, dict):
            return None
        value = value.get(name)
    return value


@lru_cache(maxsize=256)
def _steps_of(path: str) -> tuple[str, ...]:
    return tuple(path.split("."))


def put(body: Json, path: str, value: Any) -> None:
    head, _, rest = path.partition(".")
    if rest:
        container = dict(body[head]) if isinstance(body.get(head), dict) else {}
        put(container, rest, value)
        value = container
    body[head] = value


def drop(body: Json, path: str) -> None:
    """Remove a field, and its container if that leaves it empty."""
    head, _, rest = path.partition(".")
    if not rest:
        body.pop(head, None)
    elif isinstance(body.get(head), dict) and rest.partition(".")[0] in body[head]:
        body[head] = container = dict(body[head])
        drop(container, rest)
        if not container:
            del body[head]


def count_at(body: Json, path: str) -> int | None:
    """A token count from a backend, if it is there and is one."""
    value = get(body, path) if "." in path else body.get(path)
    return value if type(value) is int and value >= 0 else None
