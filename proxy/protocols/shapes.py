"""Building blocks for the shapes of requests."""

from typing import Annotated

from pydantic import Field

from proxy.core.codec import Json
from proxy.core.fields import Fields, read_fields

NonEmpty = Annotated[str, Field(min_length=1)]


class Typed(Fields):
    type: str


def type_of(value: Json, at: str) -> str:
    """The `type` of the object found at the path `at`, or a 400."""
    return read_fields(Typed, value, at).type
