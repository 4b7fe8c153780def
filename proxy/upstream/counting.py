"""Counting tokens with a local tokenizer, or the backend's. It never fails a request."""

import asyncio
import functools
from collections.abc import Callable, Sequence
from pathlib import Path

from proxy.core.errors import ApiError, StartupError
from proxy.dialects.dialect import TokenizeRoute
from proxy.reasoning.estimate import chunk_tokens
from proxy.upstream.backend import Backend, Headers

_TOKENIZE_TIMEOUT_S = 2


class TokenCounter:
    def __init__(self, backend: Backend) -> None:
        self._backend = backend
        name = backend.options.tokenizer
        self._local = _load_tokenizer(name) if name else None

    def count_chunk(self, text: str) -> float:
        return self._local(text) if self._local else chunk_tokens(text)

    async def count(
        self, texts: Sequence[str], route: TokenizeRoute | None, model: str, headers: Headers
    ) -> dict[str, int]:
        """The counts that could be had, by text."""
        if local := self._local:
            return await asyncio.to_thread(lambda: {text: local(text) for text in texts})
        counts: dict[str, int] = {}
        if route is None:
            return counts
        for text in texts:
            try:
                status, reply = await self._backend.ask(
                    route.path, headers, _TOKENIZE_TIMEOUT_S, route.request(model, text)
                )
            except ApiError:
                break
            if status != 200 or not (count := route.count(reply or {})):
                break
            counts[text] = count
        return counts


@functools.cache  # so that a reload does not stall the worker to load it again
def _load_tokenizer(name: str) -> Callable[[str], int]:
    try:
        from tokenizers import Tokenizer
    except ImportError:
        raise StartupError("a local tokenizer needs the extra: pip install 'thinkgate[tokenizer]'") from None
    try:
        is_file = name.endswith(".json") or Path(name).is_file()
        tokenizer = (Tokenizer.from_file(name) if is_file else Tokenizer.from_pretrained(name)).compile()
    except Exception as error:  # the hub has many kinds of its own
        raise StartupError(f"tokenizer {name} cannot be loaded: {' '.join(str(error).split())}") from None

    def count(text: str) -> int:
        whole = text.encode(errors="replace").decode()  # it refuses half an emoji
        return len(tokenizer.encode(whole, add_special_tokens=False, padding=None, truncation=None).ids)

    return count
