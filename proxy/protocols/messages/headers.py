"""A Messages client's headers, as a chat backend needs them."""

from collections.abc import Mapping

from multidict import CIMultiDict

_KEY = "X-Api-Key"


def with_bearer(given: Mapping[str, str]) -> CIMultiDict[str]:
    """The same headers, with the key as a bearer token too, unless the client sent one."""
    headers = CIMultiDict(given)
    if key := headers.get(_KEY):
        headers.setdefault("Authorization", f"Bearer {key}")
    return headers


def chat_headers(given: Mapping[str, str]) -> CIMultiDict[str]:
    headers = with_bearer(given)
    headers.popall(_KEY, None)
    return CIMultiDict([pair for pair in headers.items() if not pair[0].lower().startswith("anthropic-")])
