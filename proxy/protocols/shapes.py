"""Building blocks for the shapes of requests."""

from typing import Annotated, TypeVar

from pydantic import Field

from proxy.core.codec import Json
from proxy.core.fields import Fields, read_fields

T = TypeVar("T")

# Checking stops at the first bad entry. Otherwise pydantic builds an error for each of a million.
ListOf = Annotated[list[T], Field(fail_fast=True)]
NonEmpty = Annotated[str, Field(min_length=1)]


class Typed(Fields):
    type: str


def type_of(value: Json, at: str) -> str:
    """The `type` of the object found at the path `at`, or a 400."""
    return read_fields(Typed, value, at).type
