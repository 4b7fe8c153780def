"""Building blocks for the shapes of requests."""

from typing import Annotated

from pydantic import Field

from proxy.core.codec import Json
from proxy.core.fields import Fields, read_fields

NonEmpty = Annotated[str, Field(min_length=1)]


class Reasoning(Fields):
    effort: str | None = None
    summary: str | None = None
    enabled: bool | None = None
    exclude: bool | None = None


class ReasoningFields(Fields):
    """The ways in which a request of any protocol can ask not to be shown the reasoning."""

    include_reasoning: bool | None = None
    reasoning_format: str | None = None
    reasoning: Reasoning | None = None

    @property
    def hides_reasoning(self) -> bool:
        is_excluded = bool(self.reasoning and self.reasoning.exclude)
        return self.include_reasoning is False or self.reasoning_format == "hidden" or is_excluded


class Typed(Fields):
    type: str


def type_of(value: Json, at: str) -> str:
    """The `type` of the object found at the path `at`, or a 400."""
    return read_fields(Typed, value, at).type
