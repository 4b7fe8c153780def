"""The budget options that the settings, an upstream, a key and an alias can each set."""

import re
from typing import Annotated, Any, Literal

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, model_validator
from pydantic_settings import NoDecode

from proxy.core.codec import loads
from proxy.reasoning.think_tags import KNOWN_TAGS, Tags

LARGEST_BUDGET = 2**31 - 1
STANDARD_EFFORTS = {"low": 1024, "medium": 4096, "high": 16384}
USUAL_CONFIDENCE = 0.98

_ON, _OFF = ("true", "yes", "on", "1"), ("false", "no", "off", "0")


def _not_boolean(value: Any) -> Any:
    if isinstance(value, bool):
        raise ValueError("should be a number, not true or false")
    return value


def _number_or_word(value: Any) -> Any:
    """Which words are efforts depends on other options, so BudgetPolicy checks a word."""
    if value is False:  # YAML reads a bare `off` so
        return "off"
    if isinstance(value, str) and re.fullmatch(r"\s*-?[0-9]{1,20}\s*", value):
        value = int(value)
    is_number = type(value) in (int, float) and 0 <= value <= LARGEST_BUDGET and value == int(value)
    if not (value is None or is_number or isinstance(value, str)):
        raise ValueError(
            f"should be a number from 0 to {LARGEST_BUDGET}, or off, unlimited, auto or an effort"
        )
    return value


def _switch_or_confidence(value: Any) -> Any:
    if isinstance(value, str) and re.fullmatch(r"[0-9]*\.[0-9]+", value.strip()):
        value = float(value)
    if type(value) is float and 0 < value <= 1:
        return value
    if str(value).strip().lower() not in _ON + _OFF:
        raise ValueError("should be true, false, or a confidence above 0 and up to 1")
    return str(value).strip().lower() in _ON


def auto_in(word: str, current: bool | float) -> bool | float:
    """What `auto` or `auto-0.95` makes of `stop_when_sure`. It is false for any other word."""
    match = re.fullmatch(r"auto(?:-([0-9]*\.?[0-9]+))?", word.strip().lower()[:40])
    if match and match[1]:
        return 0 < float(match[1]) <= 1 and float(match[1])
    return bool(match) and (current or True)


def _effort_table(value: Any) -> Any:
    """A flag or a variable gives the table as text."""
    if not isinstance(value, str):
        return value
    if value.strip().lower() == "standard":
        return STANDARD_EFFORTS
    if value.lstrip().startswith("{"):
        return loads(value)
    pairs = [entry.partition("=") for entry in value.split(",")]
    if not all(name.strip() and equals for name, equals, _ in pairs):
        raise ValueError("should be `standard`, or a list such as low=512,high=8192")
    return {name.strip(): tokens.strip() for name, _, tokens in pairs}


Tokens = Annotated[int, Field(ge=0, le=LARGEST_BUDGET), BeforeValidator(_not_boolean)]
BudgetWord = Annotated[int | str, BeforeValidator(_number_or_word)]
Seconds = Annotated[float, Field(gt=0, allow_inf_nan=False)]
AnyCase = BeforeValidator(lambda name: name.lower() if isinstance(name, str) else name)
Tag = Annotated[str, Field(pattern=r"^\S", max_length=100)]


class BudgetOptions(BaseModel):
    """config/thinkgate.yaml explains each."""

    model_config = ConfigDict(extra="forbid", defer_build=True, hide_input_in_errors=True)

    default_budget: Annotated[int | str | None, BeforeValidator(_number_or_word)] = None
    effort_budgets: Annotated[dict[str, Tokens], NoDecode, BeforeValidator(_effort_table)] = {}
    max_budget: Tokens | None = None
    clamp_budget: bool = False
    answer_reserve: Tokens | None = None
    ensure_answer: bool = False
    stop_when_sure: Annotated[bool | float, BeforeValidator(_switch_or_confidence)] = False
    sure_interval: Annotated[Tokens, Field(gt=0)] = 256
    sure_cue: Annotated[str, Field(pattern=r"\S")] = "\n**Final Answer**\n\\boxed"
    break_loops: bool = False
    max_thinking_seconds: Annotated[Seconds | None, BeforeValidator(_not_boolean)] = None
    observe: bool = False
    enforce: bool = True
    slack_tokens: Tokens = 8
    slack_ratio: Annotated[float, Field(ge=0, le=100)] = 0.1
    closing_line: str = "\n\nI am out of thinking time, so I will answer now."
    cut_notice: str | None = None
    cut_by: Annotated[Literal["backend", "thinkgate"], AnyCase] = "backend"
    continuation: Annotated[Literal["auto", "field", "inline", "quoted", "none"], AnyCase] = "auto"
    strict_budget: bool = False
    think_opens_in_prompt: bool = False
    think_tags: tuple[Tag, Tag] | None = None

    @model_validator(mode="before")
    @classmethod
    def _auto_is_a_rule_and_no_number(cls, given: Any) -> Any:
        """So the search for a default goes on, to the key's or the upstream's."""
        word = given.get("default_budget") if isinstance(given, dict) else None
        if isinstance(word, str) and (
            auto := auto_in(word, _switch_or_confidence(given.get("stop_when_sure", False)))
        ):
            return {name: value for name, value in given.items() if name != "default_budget"} | {
                "stop_when_sure": auto
            }
        return given

    @property
    def sure_confidence(self) -> float | None:
        """The confidence at which the thinking is stopped, if it is."""
        return USUAL_CONFIDENCE if self.stop_when_sure is True else self.stop_when_sure or None

    @property
    def known_tags(self) -> tuple[Tags, ...]:
        return (Tags(*self.think_tags), *KNOWN_TAGS) if self.think_tags else KNOWN_TAGS

    @property
    def cuts(self) -> bool:
        """Whether a reply may be cut and continued."""
        return self.enforce and self.continuation != "none"

    def slack(self, budget: int) -> int:
        """How far a backend may run past a budget before thinkgate cuts."""
        return max(self.slack_tokens, int(budget * self.slack_ratio))
