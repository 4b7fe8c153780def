"""Building blocks for the shapes of requests."""

from typing import Annotated, TypeVar

from pydantic import Field

T = TypeVar("T")

# Checking stops at the first bad entry. Otherwise pydantic builds an error for each of a million.
ListOf = Annotated[list[T], Field(fail_fast=True)]
