"""Making usage right: the reasoning count, and the sum over two calls."""

from collections.abc import Mapping

from proxy.core.codec import Json
from proxy.core.events import CountSource
from proxy.core.fields import count_at, put
from proxy.dialects.dialect import Dialect
from proxy.reasoning.estimate import Span, reasoning_share
from proxy.reasoning.reader import CallReader

REASONING_TOKENS = "completion_tokens_details.reasoning_tokens"
CACHED_TOKENS = "prompt_tokens_details.cached_tokens"


class ReasoningCount:
    """The reasoning of one finished call, and the best count of it."""

    def __init__(self, call: CallReader, dialect: Dialect) -> None:
        self._call = call
        texts = ("".join(choice.reasoning) for choice in call.choices.values())
        self.texts = [text for text in texts if text and not text.isspace()]
        self.reported = self._credible_report(dialect)

    @property
    def uncounted(self) -> list[str]:
        """The texts that a tokenizer should count."""
        return self.texts if self.reported is None else []

    def best(self, counted: Mapping[str, int], watched: int | None = None) -> tuple[int, CountSource | None]:
        """The count and its source, given what a tokenizer `counted` or the watch saw."""
        if self.reported is not None:
            return self.reported, "backend"
        if not self.texts:
            return 0, None
        if all(text in counted for text in self.texts):
            return sum(counted[text] for text in self.texts), "tokenizer"
        return self._estimate() if watched is None else watched, "estimate"

    def _credible_report(self, dialect: Dialect) -> int | None:
        usage = self._call.usage or {}
        completion = count_at(usage, "completion_tokens")
        reports = [count_at(usage, REASONING_TOKENS), count_at(usage, "reasoning_tokens")]
        count = max((report for report in reports if report is not None), default=None)
        if count is None:
            return None
        too_large = completion is not None and count > completion
        if not self.texts:
            return completion if too_large else count
        if count == 0 or too_large:
            return None
        if dialect.streamed_count_is_chunks and self._call.streamed:
            # Such a count is short for wide text, and whenever a chunk held several tokens.
            chunks = sum(len(choice.reasoning) for choice in self._call.choices.values())
            if not all(map(str.isascii, self.texts)):
                return None
            if count <= chunks < sum(len(text.split()) for text in self.texts):
                return None
        return count

    def _estimate(self) -> int:
        reasoning, answer, calls = Span(), Span(), Span()
        for choice in self._call.choices.values():
            for piece in choice.reasoning:
                reasoning.add(piece)
            answer.extend(choice.answer)
            calls.extend(choice.calls)
        completion = count_at(self._call.usage or {}, "completion_tokens")
        return reasoning_share(completion or 0, reasoning, answer, calls)


def with_reasoning_tokens(usage: Json, count: int) -> Json:
    """A copy of the usage that has this count, never more than `completion_tokens`."""
    completion = count_at(usage, "completion_tokens")
    count = count if completion is None else min(count, completion)
    repaired = dict(usage)
    put(repaired, REASONING_TOKENS, count)
    if "reasoning_tokens" in repaired:
        repaired["reasoning_tokens"] = count
    return repaired


def across_cut(first: Json, second: Json, spent: int, replayed: int) -> Json:
    """One usage for both calls. The second's prompt holds `replayed` tokens that the first's did not."""
    prompt = count_at(first, "prompt_tokens") or max(0, (count_at(second, "prompt_tokens") or 0) - replayed)
    completion = spent + (count_at(second, "completion_tokens") or 0)
    usage = second | {
        "prompt_tokens": prompt,
        "completion_tokens": completion,
        "total_tokens": prompt + completion,
    }
    cached = count_at(first, CACHED_TOKENS)
    cached = count_at(second, CACHED_TOKENS) if cached is None else cached
    if cached is not None:
        put(usage, CACHED_TOKENS, min(cached, prompt))
    return usage
