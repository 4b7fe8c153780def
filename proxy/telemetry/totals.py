"""What the status page adds up: totals by key and model, and how long each model thinks."""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import asdict, dataclass

from proxy.core.codec import Json
from proxy.telemetry.record import Record, tokens_in

WHAT_IF_BUDGETS = tuple(2**power for power in range(7, 16))


@dataclass(slots=True)
class Row:
    requests: int = 0
    input_tokens: int = 0
    output_tokens: int = 0
    reasoning_tokens: int = 0
    cuts: int = 0
    overruns: int = 0
    unanswered: int = 0
    would_cut: int = 0
    would_save_tokens: int = 0

    def add(self, counts: Mapping[str, int]) -> None:
        for name, count in counts.items():
            setattr(self, name, getattr(self, name) + count)


class Lengths:
    """A histogram of one model's reasoning. Its edges are the budgets, so that every answer is exact."""

    def __init__(self) -> None:
        self.replies = [0] * (len(WHAT_IF_BUDGETS) + 1)
        self.tokens = [0] * (len(WHAT_IF_BUDGETS) + 1)

    def add(self, at: int, replies: int, tokens: int) -> None:
        self.replies[at] += replies
        self.tokens[at] += tokens

    def what_if(self) -> list[tuple[int, float, float]]:
        """Each budget, the share of replies that it would cut, and that of tokens that it would save."""
        answers, all_replies, all_tokens = [], sum(self.replies), sum(self.tokens)
        for first_above, budget in enumerate(WHAT_IF_BUDGETS, start=1):
            cut = sum(self.replies[first_above:])
            saved = sum(self.tokens[first_above:]) - cut * budget
            answers.append((budget, cut / all_replies, saved / (all_tokens or 1)))
        return answers


class Totals:
    """Its models are the metrics' labels, so its size is bounded as theirs is."""

    def __init__(self) -> None:
        self.rows: defaultdict[tuple[str, str], Row] = defaultdict(Row)  # by key and model
        self.lengths: defaultdict[str, Lengths] = defaultdict(Lengths)
        self.has_changed = False

    def count(self, record: Record, model: str, tokens: Mapping[str, int]) -> None:
        row, self.has_changed = self.rows[record.key or "", model], True
        row.requests += record.asks_to_generate
        row.input_tokens += tokens.get("input", 0)
        row.output_tokens += tokens.get("output", 0)
        row.reasoning_tokens += tokens.get("reasoning", 0)
        for outcome in record.generations:
            row.overruns += outcome.budget_outcome == "overrun"
            row.unanswered += outcome.is_unanswered
        for spend in record.spends:
            row.cuts += spend.cut is not None
            if spend.would_cut:
                row.would_cut += 1
                row.would_save_tokens += spend.would_cut.saved
            if replies := spend.uncut_replies:
                own = tokens if len(record.spends) == 1 else tokens_in(spend.usage)
                reasoning = own.get("reasoning", 0)
                self.lengths[model].add(bisect_left(WHAT_IF_BUDGETS, reasoning / replies), replies, reasoning)

    def packed(self) -> Json:
        return {
            "rows": [(key, model, asdict(row)) for (key, model), row in self.rows.items()],
            "lengths": [(model, each.replies, each.tokens) for model, each in self.lengths.items()],
        }

    def add_packed(self, packed: Json) -> None:
        for key, model, counts in packed.get("rows", ()):
            self.rows[key, model].add(counts)
        for model, replies, tokens in packed.get("lengths", ()):
            for at, counts in enumerate(zip(replies, tokens, strict=True)):
                self.lengths[model].add(at, *counts)

    def overall(self) -> Row:
        total = Row()
        for row in self.rows.values():
            total.add(asdict(row))
        return total
