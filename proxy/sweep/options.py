"""What the user asked of a sweep."""

from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class SweepOptions:
    """One field for each flag that is not a setting. `thinkgate sweep --help` explains them."""

    prompts: Path | None
    model: str | None
    prompt_column: str | None
    answer_column: str | None
    budgets: str
    tolerance: float
    limit: int | None
    max_tokens: int | None
    system: str | None
    temperature: float | None
    concurrency: int
    out: Path
    as_json: bool
