"""The `encrypted_content` of a compaction item, which is encoded and not encrypted.

Clients keep these items in their histories, across releases and replicas, so this is a stored format.
Version 1 is a prefix and then a JSON object in URL-safe base64. A change needs a new version, and
tests/fixtures/compaction-v1.json must still open.
"""

import base64

from pydantic import Field

from proxy.core.codec import Json, dumps_for_backend, object_in
from proxy.core.errors import ApiError, bad_request
from proxy.core.fields import Fields, ListOf, read_fields
from proxy.core.values import MOST_VALUES, ValueCounter, depth_and_values
from proxy.protocols.responses.fields import Content, EncryptedPart

LONGEST_CONTENT = 16 * 2**20

_FAMILY = "thinkgate.compaction."
_PREFIX = f"{_FAMILY}1."
_DEEPEST = 200


class Compaction(Fields):
    summary: str
    tools: ListOf[Json] = Field(default_factory=list)  # These are the ones that searches found.
    # These two are set only by `context_management`.
    erases: bool = False
    last_user_message: Content | None = None

    def encoded(self) -> str:
        """Raises a 400 rather than make an item that could not be opened again."""
        content = _PREFIX + base64.urlsafe_b64encode(dumps_for_backend(dict(self))).decode()
        if len(content) > LONGEST_CONTENT:
            raise bad_request(f"The compaction item would be longer than {LONGEST_CONTENT} bytes.", "input")
        return content


def is_ours(item: Json) -> bool:
    content = item.get("encrypted_content")
    return item.get("type") == "compaction" and isinstance(content, str) and content.startswith(_FAMILY)


def read_compaction(item: Json, at: str, counter: ValueCounter | None = None) -> Compaction:
    """Open an item, or raise a 400. Items that share a `counter` share the limit on JSON values."""
    content, where = read_fields(EncryptedPart, item, at).encrypted_content, f"{at}.encrypted_content"

    def refusal(reason: str) -> ApiError:
        return bad_request(f"`{where}` {reason}.", where, "invalid_encrypted_content")

    if not content.startswith(_PREFIX):
        raise refusal("is from a newer thinkgate" if is_ours(item) else "was not made by thinkgate")
    if len(content) > LONGEST_CONTENT:
        raise refusal(f"is longer than {LONGEST_CONTENT} bytes")
    try:
        raw = base64.urlsafe_b64decode(content.removeprefix(_PREFIX))
    except ValueError:
        raise refusal("is damaged") from None
    counter = counter or ValueCounter()
    counter.feed(raw)
    if counter.values > MOST_VALUES:
        raise refusal(f"brings the request's compaction items to more than {MOST_VALUES} JSON values")
    if (fields := object_in(raw)) is None or depth_and_values(fields, _DEEPEST)[0] > _DEEPEST:
        raise refusal("is damaged")
    return read_fields(Compaction, fields, where)
