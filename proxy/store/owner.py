"""Whose a stored response is. An entry's key begins with its owner's hash."""

import hashlib
from collections.abc import Sequence
from typing import Self

from proxy.store.base import Store


class Owner:
    """A named key owns by its name, so its responses outlive its secret. Any other owns by its secret."""

    def __init__(self, prefix: str, former_secrets: Sequence[str] = ()) -> None:
        self._prefix, self._former_secrets = prefix, former_secrets
        self._found: dict[str, str] = {}

    @classmethod
    def of_secret(cls, secret: str) -> Self:
        return cls(_hashed(secret))

    @classmethod
    def named(cls, name: str, secrets: Sequence[str]) -> Self:
        """Earlier releases stored under the `secrets`. No secret's hash starts as a name's does."""
        return cls(f"name-{_hashed(name)}", secrets)

    def key_of(self, response_id: str) -> str:
        """Where `find` found this response, or else where a new one goes."""
        return self._found.get(response_id) or f"{self._prefix}:{response_id}"

    async def find(self, response_id: str, store: Store) -> str:
        if self._former_secrets and response_id not in self._found:
            for prefix in (self._prefix, *map(_hashed, self._former_secrets)):
                if await store.size(key := f"{prefix}:{response_id}", 0):
                    self._found[response_id] = key
                    break
        return self.key_of(response_id)


def _hashed(text: str) -> str:
    return hashlib.sha256(text.encode(errors="surrogateescape")).hexdigest()
