"""The ids of messages and of tool calls.

Backends repeat their ids, and Claude Code erases a call or merges a turn whose id it has seen, so these
are thinkgate's own. Some templates take only the backend's kind of call id, so a call's id carries that.
"""

import base64
import contextlib
import re
import secrets

_CARRYING = re.compile(r"toolu_[0-9a-f]{24}-([A-Za-z0-9_-]+)")


def new_id(prefix: str) -> str:
    return f"{prefix}_{secrets.token_hex(12)}"


def new_call_id(backends_id: str) -> str:
    carried = base64.urlsafe_b64encode(backends_id.encode(errors="replace")).decode().rstrip("=")
    return new_id("toolu") + (f"-{carried}" if carried else "")


def backends_id_in(call_id: str) -> str | None:
    if carried := _CARRYING.fullmatch(call_id):
        with contextlib.suppress(ValueError):
            return base64.urlsafe_b64decode(carried[1] + "==").decode()
    return None
