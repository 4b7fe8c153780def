"""How many generations are running, for each upstream and each key, over all the workers of one replica.

The counts are in memory that the workers share. Each worker writes only its own row, so there is no lock,
and the row of a worker that dies is wiped. A row is a list of cells, each with a name's hash and a count.
"""

import hashlib
import mmap
import threading
from functools import lru_cache

_WORD_BYTES = 8
_CELLS = 16_384  # names that one worker can count at once; a page that is never touched takes no memory
_ROW_WORDS = 1 + 2 * _CELLS  # the first says how many cells have been used
_FENCE = threading.Lock()


class SharedRows:
    """Make this before forking."""

    def __init__(self, workers: int) -> None:
        self.memory = mmap.mmap(-1, workers * _ROW_WORDS * _WORD_BYTES)
        self.words = memoryview(self.memory).cast("q")
        self.starts = range(0, workers * _ROW_WORDS, _ROW_WORDS)

    def wipe(self, worker: int) -> None:
        self.words[self.starts[worker]] = 0


class Counts:
    """One worker's view."""

    def __init__(self, rows: SharedRows, worker: int) -> None:
        self._rows, self._words, self._start = rows, rows.words, rows.starts[worker]
        self._cells: dict[str, int] = {}  # where each name's count is

    def add(self, name: str, change: int) -> None:
        self._words[self._cells.get(name) or self._new_cell(name)] += change

    def add_within(self, name: str, most: int) -> bool:
        """Add one, unless that passes `most`. Of two workers that race for one place, both may be refused."""
        self.add(name, 1)
        with _FENCE:  # taking a lock keeps the processor from reading ahead of that write
            pass
        if not (fits := self.total(name) <= most):
            self.add(name, -1)
        return fits

    def total(self, name: str) -> int:
        total, mark, memory, words = 0, _mark(name), self._rows.memory, self._words
        for start in self._rows.starts:
            end = start + 1 + 2 * words[start]
            if (found := memory.find(mark, start * _WORD_BYTES, end * _WORD_BYTES)) >= 0:
                total += words[found // _WORD_BYTES + 1]
        return total

    def _new_cell(self, name: str) -> int:
        words, used = self._words, len(self._cells)
        if used < _CELLS:
            cell = self._start + 2 + 2 * used
        else:
            cell = self._cells.pop(next(idle for idle, at in self._cells.items() if not words[at]))
        words[cell] = 0
        self._rows.memory[(cell - 1) * _WORD_BYTES : cell * _WORD_BYTES] = _mark(name)
        self._cells[name] = cell
        words[self._start] = len(self._cells)
        return cell


@lru_cache(maxsize=1024)
def _mark(name: str) -> bytes:
    return hashlib.blake2b(name.encode(errors="surrogatepass"), digest_size=_WORD_BYTES).digest()
