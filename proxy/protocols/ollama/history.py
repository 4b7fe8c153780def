"""Ollama's messages as chat messages."""

from collections import defaultdict, deque

from proxy.core.codec import Json, dumps
from proxy.core.errors import bad_request
from proxy.core.fields import Fields, ListOf, Object, read_fields
from proxy.dialects.dialect import Dialect
from proxy.protocols.conversation import Conversation, PastCall, text_part

# How each kind of image begins, once it is base64.
_IMAGE_TYPES = {"iVBORw0KGg": "png", "/9j/": "jpeg", "R0lGOD": "gif", "UklGR": "webp", "Qk": "bmp"}


class Function(Fields):
    name: str = ""
    arguments: Object | None = None


class Call(Fields):
    id: str | None = None
    function: Function


class Message(Fields):
    role: str
    content: str | None = None
    thinking: str | None = None
    images: ListOf[str] | None = None
    tool_calls: ListOf[Call] | None = None
    tool_name: str | None = None
    tool_call_id: str | None = None


class _Calls:
    """Many clients send no ids, so a result is matched by its id, then by name and order."""

    def __init__(self) -> None:
        self._count = 0
        self._ids: set[str] = set()
        # The calls of the latest step that made any, under their name and also under None.
        self._waiting: dict[str | None, deque[PastCall]] = {}
        self.step_is_over = True  # neighbouring messages of the assistant are one step

    def made(self, calls: list[Call]) -> list[PastCall]:
        if self.step_is_over:
            self._waiting, self.step_is_over = defaultdict(deque), False
        made = []
        for call in calls:
            self._count += 1
            # Mistral's templates want nine letters or digits, and the prefix cache wants the same each time.
            call_id = call.id or f"call{self._count:05}"
            past = PastCall(call_id, call.function.name, dumps(call.function.arguments or {}).decode())
            self._ids.add(call_id)
            self._waiting[past.name].append(past)
            self._waiting[None].append(past)
            made.append(past)
        return made

    def answered_by(self, result: Message) -> str | None:
        if result.tool_call_id in self._ids:
            return result.tool_call_id
        waiting = self._waiting.get(result.tool_name or None)
        while waiting and waiting[0].result is not None:
            waiting.popleft()
        return waiting.popleft().id if waiting else None


def chat_messages(messages: list[Json], dialect: Dialect) -> list[Json]:
    conversation, calls = Conversation(), _Calls()
    for position, given in enumerate(messages):
        at = f"messages[{position}]"
        message = read_fields(Message, given, at)
        role = message.role.lower()
        calls.step_is_over |= role != "assistant"
        match role:
            case "system" | "developer":
                if message.content or message.images:
                    conversation.add_system(_parts(message, at))
            case "user":
                conversation.add_user(_parts(message, at))
            case "tool":
                conversation.add_result(calls.answered_by(message), _parts(message, at), message.tool_name)
            case "assistant":
                conversation.add_reasoning(message.thinking or "", None)
                if message.content:
                    conversation.add_answer(message.content)
                for call in calls.made(message.tool_calls) if message.tool_calls else ():
                    conversation.add_call(call)
            case _:
                raise bad_request(f"`{at}.role` must be system, user, assistant or tool.", f"{at}.role")
    return conversation.messages(dialect)


def _parts(message: Message, at: str) -> list[Json]:
    images = [_image_part(data, f"{at}.images[{number}]") for number, data in enumerate(message.images or ())]
    return [text_part(message.content or ""), *images] if message.content or not images else images


def _image_part(data: str, at: str) -> Json:
    kind = next((kind for start, kind in _IMAGE_TYPES.items() if data.startswith(start)), None)
    if kind is None:
        raise bad_request(f"`{at}` must be a PNG, JPEG, GIF, WebP or BMP image in base64.", at)
    unwrapped = data.replace("\n", "").replace("\r", "")  # the base64 command breaks its lines
    return {"type": "image_url", "image_url": {"url": f"data:image/{kind};base64,{unwrapped}"}}
