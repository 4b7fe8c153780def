"""Making usage right: the reasoning count, counts that are put elsewhere, and the sum over two calls."""

from collections.abc import Mapping

from proxy.core.codec import Json
from proxy.core.events import CountSource
from proxy.core.fields import count_at, put
from proxy.dialects.dialect import Dialect
from proxy.dialects.hindrances import BESIDE_A_GUESS
from proxy.reasoning.estimate import Output, chunk_tokens, reasoning_share, text_tokens
from proxy.reasoning.reading.choice import MOST_KEPT
from proxy.reasoning.reading.reader import CallReader

REASONING_TOKENS = "completion_tokens_details.reasoning_tokens"
CACHED_TOKENS = "prompt_tokens_details.cached_tokens"

_OTHER_NAMES_OF_CACHED = ("prompt_cache_hit_tokens", "cached_tokens")  # DeepSeek's and Moonshot's
_NOT_CACHED = "prompt_cache_miss_tokens"
_CACHE_READS = (CACHED_TOKENS, "cache_read_input_tokens")
_CACHE_WRITES = (
    "prompt_tokens_details.cache_write_tokens",
    "prompt_tokens_details.cache_creation_tokens",
    "cache_creation_input_tokens",
)
_TAGS_AROUND_REASONING = 3  # tokens
_MOST_TOKENIZERS_DIFFER = 3  # times


class ReasoningCount:
    """The reasoning of one finished call, and the best count of it."""

    def __init__(self, call: CallReader, dialect: Dialect) -> None:
        self._call = call
        self.texts = ["".join(choice.reasoning) for choice in call.choices.values() if choice.has_reasoned]
        self._usage = call.usage and _with_reasoning_inside(_with_cached_tokens(call.usage))
        self._is_in_prompt = dialect.format_moves_reasoning_to_prompt and self._completion_lacks_it()
        self._is_made_up = call.may_guess_counts and self._gateway_made_it_up()
        self.reported = None if self._is_made_up else self._credible_report(dialect)

    @property
    def uncounted(self) -> list[str]:
        """The texts that a tokenizer should count."""
        if self.reported is not None:
            return []
        is_whole = all(choice.thought.chars < MOST_KEPT for choice in self._call.choices.values())
        return self.texts if is_whole else []

    def best(self, counted: Mapping[str, int], watched: int | None = None) -> tuple[int, CountSource | None]:
        """The count and its source, given what a tokenizer `counted` or the watch saw."""
        if self.reported is not None:
            return self.reported, "backend"
        if not self.texts:
            return 0, None
        if all(text in counted for text in self.texts):
            return sum(counted[text] for text in self.texts), "tokenizer"
        return self._estimate() if watched is None else watched, "estimate"

    def usage(self, reasoning_tokens: int) -> Json | None:
        """The call's usage, with the reasoning counted once, as part of the completion."""
        if self._usage and self._is_made_up:
            rest = (count_at(self._usage, "completion_tokens") or 0) - reasoning_tokens
            put(usage := dict(self._usage), BESIDE_A_GUESS, max(0, rest))
            return usage
        if not (self._usage and self._is_in_prompt):
            return self._usage
        prompt = count_at(self._usage, "prompt_tokens") or 0
        if prompt > reasoning_tokens + _TAGS_AROUND_REASONING:
            prompt -= reasoning_tokens + _TAGS_AROUND_REASONING
        return _with_counts(self._usage, prompt, self._usage["completion_tokens"] + reasoning_tokens)

    def _completion_lacks_it(self) -> bool:
        """Every chunk and every word is a token at least, so a smaller count cannot include the reasoning."""
        completion, choices = count_at(self._usage or {}, "completion_tokens"), self._call.choices.values()
        least = sum(max(span.chunks, span.measure()[0]) for c in choices for span in (c.thought, c.answer))
        return bool(self.texts) and self._call.has_answered and completion is not None and completion < least

    def _gateway_made_it_up(self) -> bool:
        """A gateway counts the text that it saw. A far larger count is that of a provider who hid some."""
        usage = self._usage or {}
        if count_at(usage, BESIDE_A_GUESS) is None:
            return False
        shown = sum(choice.thought.measure()[1] for choice in self._call.choices.values())
        return 0 < (_reported(usage) or 0) <= shown * _MOST_TOKENIZERS_DIFFER

    def _credible_report(self, dialect: Dialect) -> int | None:
        usage = self._usage or {}
        completion, count = count_at(usage, "completion_tokens"), _reported(usage)
        if count is None:
            return None
        too_large = completion is not None and count > completion
        if not self.texts:
            return completion if too_large else count
        if count == 0 or too_large:
            return None
        if dialect.streamed_count_is_chunks and self._call.streamed:
            # Such a count is short for wide text, and whenever a chunk held several tokens.
            chunks = sum(choice.thought.chunks for choice in self._call.choices.values())
            if not all(map(str.isascii, self.texts)):
                return None
            if count <= chunks < sum(len(text.split()) for text in self.texts):
                return None
        return count

    def _estimate(self) -> int:
        choices = self._call.choices.values()
        if self._is_in_prompt:
            count = chunk_tokens if self._call.streamed else text_tokens
            return round(sum(count(piece) for choice in choices for piece in choice.reasoning))
        output = Output(choices=len(choices))
        for choice in choices:
            output.reasoning.extend(choice.thought)
            output.answer.extend(choice.answer)
            output.tool_text.extend(choice.tool_text)
            output.tool_calls += len(choice.tool_calls.received) if choice.tool_calls else 0
        return reasoning_share(count_at(self._usage or {}, "completion_tokens") or 0, output)


def with_reasoning_tokens(usage: Json, count: int) -> Json:
    """The usage with this count, never more than `completion_tokens`. It is a copy if that is a change."""
    completion = count_at(usage, "completion_tokens")
    count = count if completion is None else min(count, completion)
    if count_at(usage, REASONING_TOKENS) == count and "reasoning_tokens" not in usage:
        return usage
    repaired = dict(usage)
    put(repaired, REASONING_TOKENS, count)
    if "reasoning_tokens" in repaired:
        repaired["reasoning_tokens"] = count
    return repaired


def across_cut(first: Json, second: Json, spent: int, replayed: int) -> Json:
    """One usage for both calls. The second's prompt holds `replayed` tokens that the first's did not."""
    prompt = count_at(first, "prompt_tokens") or max(0, (count_at(second, "prompt_tokens") or 0) - replayed)
    usage = _with_counts(second, prompt, spent + (count_at(second, "completion_tokens") or 0))
    cached = count_at(_with_cached_tokens(first), CACHED_TOKENS)
    cached = count_at(second, CACHED_TOKENS) if cached is None else cached
    if cached is not None:
        put(usage, CACHED_TOKENS, cached := min(cached, prompt))
        usage |= {name: cached for name in _OTHER_NAMES_OF_CACHED if name in usage}
        if _NOT_CACHED in usage:
            usage[_NOT_CACHED] = prompt - cached
    return usage


def _with_counts(usage: Json, prompt: int, completion: int) -> Json:
    return usage | {
        "prompt_tokens": prompt,
        "completion_tokens": completion,
        "total_tokens": prompt + completion,
    }


def _reported(usage: Json) -> int | None:
    nested, flat = count_at(usage, REASONING_TOKENS), count_at(usage, "reasoning_tokens")
    return nested if flat is None else max(flat, nested or 0)


def _with_cached_tokens(usage: Json) -> Json:
    for name in _OTHER_NAMES_OF_CACHED:
        if (
            name in usage
            and (cached := count_at(usage, name)) is not None
            and not count_at(usage, CACHED_TOKENS)
        ):
            put(usage := dict(usage), CACHED_TOKENS, cached)
    return usage


def _with_reasoning_inside(usage: Json) -> Json:
    """xAI and Gemini leave the reasoning out of `completion_tokens`. The total shows that they did."""
    prompt, completion = count_at(usage, "prompt_tokens"), count_at(usage, "completion_tokens") or 0
    rest = (count_at(usage, "total_tokens") or 0) - (prompt or 0) - completion
    if rest <= 0 or prompt is None:
        return usage
    reported = _reported(usage)
    if reported != rest:
        # Others leave cache reads or writes out of `prompt_tokens`, which would look the same.
        read, written = (
            max(count_at(usage, at) or 0 for at in paths) for paths in (_CACHE_READS, _CACHE_WRITES)
        )
        if rest in (read, written, read + written):
            return usage
        if read + written > prompt or rest - read - written == reported:
            rest -= read + written
    if rest > 0 and reported in (rest, 0, None):
        return with_reasoning_tokens(usage | {"completion_tokens": completion + rest}, rest)
    return usage
