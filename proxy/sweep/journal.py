"""The file of replies. Each is added as it finishes, so a sweep that is stopped loses none."""

import contextlib
import hashlib
from dataclasses import asdict
from pathlib import Path

from proxy.core.codec import dumps, loads
from proxy.sweep.prompts import Prompt
from proxy.sweep.reply import Reply


def key_of(*causes: object) -> str:
    """A name for a reply, from everything that shapes it."""
    return hashlib.sha256(dumps(causes)).hexdigest()


class Journal:
    def __init__(self, path: Path) -> None:
        self._path = path
        self._saved: dict[str, Reply] = {}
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
        with self._path.open("ab") as file:
            file.write(dumps(entry | {"reply": asdict(reply)}) + b"\n")

    def _recall(self, line: bytes) -> None:
        # A kill can leave half a line. Its reply is simply asked for again.
        with contextlib.suppress(ValueError, TypeError, KeyError):
            entry = loads(line)
            self._saved[entry["key"]] = Reply(**entry["reply"])
