"""The result of `thinkgate check`, as a table or as JSON."""

from dataclasses import asdict, dataclass

from proxy.check.verdicts import BUDGET, NO_TOKENIZER, CutVerdict, Verdict
from proxy.core.codec import Json
from proxy.dialects.dialect import Dialect

_TITLES = {
    "budget": f"A budget of {BUDGET} holds",
    "usage": "reasoning_tokens is right",
    "ending": "A cut-off reply says so",
}


@dataclass(frozen=True)
class Report:
    upstream: str
    dialect: Dialect
    model: str
    alone: dict[str, Verdict]
    through: dict[str, Verdict]
    own_cut: Verdict
    cut: CutVerdict
    relayed: dict[str, str]  # each route that would be relayed, and when
    warnings: list[str]

    @property
    def passed(self) -> bool:
        return all(verdict.holds is not False for verdict in (*self.through.values(), self.cut.verdict))

    def advice(self) -> list[str]:
        by_promise = {"budget": self.dialect.budget_advice, "usage": self.dialect.usage_advice}
        return [text for name, text in by_promise.items() if text and self.alone[name].holds is False]

    def as_json(self) -> Json:
        return {
            "upstream": self.upstream,
            "dialect": self.dialect.name,
            "model": self.model,
            "passed": self.passed,
            "alone": {name: asdict(verdict) for name, verdict in self.alone.items()},
            "through_thinkgate": {name: asdict(verdict) for name, verdict in self.through.items()},
            "advice": self.advice(),
            "relayed": self.relayed,
            "warnings": self.warnings,
            "cut": {
                "alone": asdict(self.own_cut),
                "through_thinkgate": asdict(self.cut.verdict),
                "form": self.cut.form and self.cut.form.name,
                "advice": self.cut.advice,
            },
        }

    def as_table(self) -> str:
        rows = [("", f"{self.dialect.name} alone", "through thinkgate")]
        rows += [(title, str(self.alone[name]), str(self.through[name])) for name, title in _TITLES.items()]
        rows.append(("A cut keeps the thought", str(self.own_cut), str(self.cut.verdict)))
        first, second = (max(len(row[column]) for row in rows) for column in (0, 1))
        lines = [f"{title:{first}}   {alone:{second}}   {through}" for title, alone, through in rows]
        lines += [f"\nOn the server: {text}." for text in self.advice()]
        if any(NO_TOKENIZER in verdict.detail for verdict in self.through.values()):
            lines.append("\nFor exact counts, give --tokenizer the model's name on Hugging Face.")
        if self.cut.advice:
            lines.append(f"\nIn thinkgate's settings: {self.cut.advice}.")
        lines += [f"\nWarning: {text}." for text in self.warnings]
        if self.relayed:
            lines.append("\nThese routes are relayed, so thinkgate holds no budget on them:")
            lines += [f"  {route} ({when})" for route, when in self.relayed.items()]
        return "\n".join(lines)
