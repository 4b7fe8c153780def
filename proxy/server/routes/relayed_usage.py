"""Finding the usage in a reply that is relayed, as its bytes go by and without keeping them.

Whatever the route, a usage is an object under the name `usage`. Inside a JSON string those quotes would be
escaped, so a model's text cannot pass for one. Where there are several, the last word on each count stands.
"""

import json
import re
import sys
import zlib
from collections.abc import Iterator, MutableMapping

from proxy.core.codec import Json
from proxy.core.fields import count_at, put
from proxy.reasoning.counting.usage import CACHED_TOKENS, REASONING_TOKENS
from proxy.server.routes.relayed_text import SeenText

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

_USAGE = re.compile(rb'"usage"\s{0,16}:\s{0,16}\{')
_OLLAMAS_COUNT = re.compile(rb'"(prompt_)?eval_count":(\d{1,15})[,}]')  # its own API has no such object
_LONGEST_OPENING = 48  # bytes of those patterns, which a read may split
_LONGEST_USAGE = 8 * 1024
_PIECE_BYTES = 64 * 1024
_MOST_PIECES_IN_A_READ = 1024  # what inflates further than this would hold up every other reply
_GZIP_OR_ZLIB = zlib.MAX_WBITS | 32
_ZSTD_WINDOW_LOG = 23  # the most that HTTP allows
_READABLE_CODINGS = ("gzip", "x-gzip", "deflate", "zstd", "identity")
_parse_start_of = json.JSONDecoder().raw_decode

# The names of each count in chat completions, Responses and Messages.
_NAMES = {
    "input": ("prompt_tokens", "input_tokens"),
    "output": ("completion_tokens", "output_tokens"),
    "total": ("total_tokens",),
    "cached": (CACHED_TOKENS, "input_tokens_details.cached_tokens"),
    "reasoning": (
        *(REASONING_TOKENS, "reasoning_tokens"),
        *("output_tokens_details.reasoning_tokens", "output_tokens_details.thinking_tokens"),
    ),
    "cache_reads": ("cache_read_input_tokens",),
    "cache_writes": ("cache_creation_input_tokens",),
}


def accept_only_readable(headers: MutableMapping[str, str]) -> None:
    """Take the codings that would hide the usage, such as Brotli, out of a request's Accept-Encoding."""
    offers = headers.get("Accept-Encoding", "identity").split(",")
    readable = [offer for offer in offers if offer.partition(";")[0].strip().lower() in _READABLE_CODINGS]
    if readable != offers:
        headers["Accept-Encoding"] = ",".join(readable).strip() or "identity"


def window_bytes(coding: str) -> int:
    """The memory that reading a reply in this coding can take, where that is much."""
    return 2**_ZSTD_WINDOW_LOG if coding.strip().lower() == "zstd" else 0


class UsageFinder:
    def __init__(self, coding: str, *, may_estimate: bool = False) -> None:
        self._text = SeenText() if may_estimate else None  # since the last usage
        self._coding = coding.strip().lower() or "identity"
        self._zlib = zlib.decompressobj(_GZIP_OR_ZLIB) if self._coding in _READABLE_CODINGS[:3] else None
        self._zstd: zstd.ZstdDecompressor | None = None
        self._tail = b""
        self._counts: dict[str, int] = {}
        self._is_messages = False

    def feed(self, data: bytes) -> None:
        if self._coding == "identity":
            self._scan(data)
        elif self._coding in _READABLE_CODINGS:
            try:
                for count, piece in enumerate(self._inflated(data)):
                    if count > _MOST_PIECES_IN_A_READ:
                        raise EOFError
                    self._scan(piece)
            except (zlib.error, zstd.ZstdError, EOFError):
                self._coding = "unreadable"

    def usage(self) -> Json | None:
        """In the shape of chat completions."""
        if not (counts := self._counts):
            return None
        output = counts.get("output", 0)
        prompt = counts.get("input", max(0, counts.get("total", 0) - output))
        if self._is_messages:  # its input leaves out what was read from the cache or written to it
            prompt += counts.get("cache_reads", 0) + counts.get("cache_writes", 0)
        usage = {"prompt_tokens": prompt, "completion_tokens": output}
        if (cached := counts.get("cached", counts.get("cache_reads"))) is not None:
            put(usage, CACHED_TOKENS, cached)
        if "reasoning" in counts:
            put(usage, REASONING_TOKENS, counts["reasoning"])
        return usage

    def estimate(self, request: bytes) -> Json | None:
        """The last usage, with any text that came after it."""
        return self._text.added_to(self.usage(), request) if self._text else self.usage()

    def _inflated(self, data: bytes) -> Iterator[bytes]:
        if self._zlib:
            while piece := self._zlib.decompress(data, _PIECE_BYTES):
                yield piece
                data = self._zlib.unconsumed_tail
            if self._zlib.unused_data:
                raise EOFError  # it would keep all that follows the end
            return
        while data or (self._zstd and not self._zstd.needs_input):
            limit = {zstd.DecompressionParameter.window_log_max.value: _ZSTD_WINDOW_LOG}
            frame = self._zstd = self._zstd or zstd.ZstdDecompressor(options=limit)
            yield frame.decompress(data, _PIECE_BYTES)
            data, self._zstd = (frame.unused_data, None) if frame.eof else (b"", frame)

    def _scan(self, data: bytes) -> None:
        if self._text:
            self._text.feed(data)
        data, at = self._tail + data, 0
        if b"eval_count" in data:
            for is_input, count in _OLLAMAS_COUNT.findall(data):
                self._counts["input" if is_input else "output"] = int(count)
                self._text = None  # these come only at the end
        while found := _USAGE.search(data, at):
            start = found.end() - 1
            text = data[start : start + _LONGEST_USAGE].decode("latin-1")  # a character for each byte
            try:
                usage, length = _parse_start_of(text)
            except (ValueError, RecursionError):
                if len(text) < _LONGEST_USAGE and "\n\n" not in text:  # the rest may be in the next read
                    self._tail = data[found.start() :]
                    return
                at = found.end()
            else:
                self._note(usage)
                at = start + length
                if self._text:
                    self._text.restart(data[at:])
        self._tail = data[at:][-_LONGEST_OPENING:]

    def _note(self, usage: Json) -> None:
        self._is_messages = self._is_messages or "input_tokens" in usage
        for kind, names in _NAMES.items():
            for name in names:
                if (count := count_at(usage, name)) is not None:
                    self._counts[kind] = count or self._counts.get(kind, 0)
                    break
