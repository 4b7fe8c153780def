"""The file of replies and peeks. Each is added as it finishes, so a sweep that is stopped loses none."""

import contextlib
import hashlib
from dataclasses import asdict, dataclass
from pathlib import Path

from proxy.config.settings import UpstreamOptions
from proxy.core.codec import Json, dumps, loads
from proxy.reasoning.reading.peek import Peek
from proxy.sweep.prompts import Prompt
from proxy.sweep.reply import Reply

# Every key hashes these, in this order. Adding one would orphan the replies that people have paid for,
# so a newer setting goes only into the keys of the runs that it shapes.
_SETTINGS_IN_EVERY_KEY = """default_budget effort_budgets max_budget clamp_budget answer_reserve break_loops
    max_thinking_seconds enforce slack_tokens slack_ratio closing_line cut_notice cut_by continuation
    strict_budget think_opens_in_prompt think_tags dialect tokenizer"""


def keyed_settings(options: UpstreamOptions) -> Json:
    return {name: getattr(options, name) for name in _SETTINGS_IN_EVERY_KEY.split()}


def key_of(*causes: object) -> str:
    """A name for a reply, from everything that shapes it."""
    return hashlib.sha256(dumps(causes)).hexdigest()


class Journal:
    def __init__(self, path: Path) -> None:
        self._path = path
        self._saved: dict[str, Reply] = {}
        self._peeks: dict[str, Peek] = {}
        with path.open("a+b") as file:
            file.seek(0)
            for line in file:
                self._recall(line)
                if not line.endswith(b"\n"):
                    file.write(b"\n")

    def find(self, key: str) -> Reply | None:
        """The saved reply, unless it failed."""
        reply = self._saved.get(key)
        return reply if reply and not reply.error else None

    def add(self, key: str, model: str, prompt: Prompt, reply: Reply) -> None:
        entry = {"key": key, "model": model, "line": prompt.line, "prompt": prompt.text}
        self._append(entry | {"reply": asdict(reply)})
        self._saved[key] = reply

    def find_peek(self, key: str) -> Peek | None:
        return self._peeks.get(key)

    def add_peek(self, key: str, peek: Peek) -> None:
        self._append({"key": key, "peek": asdict(peek)})
        self._peeks[key] = peek

    def _append(self, entry: Json) -> None:
        with self._path.open("ab") as file:
            file.write(dumps(entry) + b"\n")

    def _recall(self, line: bytes) -> None:
        # A kill can leave half a line. Its reply is simply asked for again.
        with contextlib.suppress(ValueError, TypeError, KeyError):
            entry = loads(line)
            if "peek" in entry:
                self._peeks[entry["key"]] = Peek(**entry["peek"])
            else:
                self._saved[entry["key"]] = Reply(**entry["reply"])


@dataclass(frozen=True)
class SavedPeeks:
    """One prompt's peeks. A peek's request has no confidence in it, so every `auto` shares them."""

    journal: Journal
    key: str  # of the prompt's long run

    def find(self, request: Json) -> Peek | None:
        return self.journal.find_peek(key_of(self.key, request))

    def add(self, request: Json, peek: Peek) -> None:
        self.journal.add_peek(key_of(self.key, request), peek)
