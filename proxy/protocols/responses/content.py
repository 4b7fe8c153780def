"""Responses content parts, as chat content parts."""

from proxy.core.codec import Json
from proxy.core.errors import bad_request
from proxy.core.fields import read_fields
from proxy.protocols.conversation import text_part
from proxy.protocols.responses.fields import (
    AudioPart,
    EncryptedPart,
    FilePart,
    ImagePart,
    RefusalPart,
    TextPart,
    VideoPart,
)
from proxy.protocols.shapes import type_of


def chat_parts(parts: list[Json], at: str) -> list[Json]:
    return [_chat_part(part, f"{at}[{position}]") for position, part in enumerate(parts)]


def agent_parts(parts: list[Json], at: str) -> list[Json]:
    """The content of a message between Codex's agents, in which an `encrypted_content` part is plain text."""
    return [_agent_part(part, f"{at}[{position}]") for position, part in enumerate(parts)]


def _agent_part(part: Json, at: str) -> Json:
    if part.get("type") == "encrypted_content":
        return text_part(read_fields(EncryptedPart, part, at).encrypted_content)
    return _chat_part(part, at)


def _chat_part(part: Json, at: str) -> Json:
    for reference in ("file_id", "file_url"):
        if part.get(reference) is not None:
            raise bad_request(
                f"`{at}.{reference}` is not supported: thinkgate has no files. Send the data inline.",
                f"{at}.{reference}",
                "unsupported_parameter",
            )
    match kind := type_of(part, at):
        case "input_text" | "output_text" | "text":
            return text_part(read_fields(TextPart, part, at).text)
        case "refusal":
            return text_part(read_fields(RefusalPart, part, at).refusal)
        case "input_image":
            image = read_fields(ImagePart, part, at)
            # Backends refuse the levels that chat completions lacks, such as "original".
            detail = {"detail": image.detail} if image.detail in ("auto", "low", "high") else {}
            return {"type": "image_url", "image_url": {"url": image.image_url, **detail}}
        case "input_file":
            return {"type": "file", "file": read_fields(FilePart, part, at).model_dump(exclude_none=True)}
        case "input_audio":
            return {"type": "input_audio", "input_audio": read_fields(AudioPart, part, at).input_audio}
        case "input_video":
            return {"type": "video_url", "video_url": {"url": read_fields(VideoPart, part, at).video_url}}
        case _:
            raise bad_request(
                f"`{at}.type` is `{kind}`, which is not a supported content part.", f"{at}.type"
            )
