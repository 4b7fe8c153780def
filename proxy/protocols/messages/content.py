"""The text, images and documents of a Messages request, as chat content parts."""

from proxy.core.codec import Json
from proxy.core.errors import ApiError, bad_request
from proxy.core.fields import read_fields
from proxy.protocols.conversation import text_part
from proxy.protocols.messages.fields import (
    BlocksSource,
    InlineSource,
    MediaBlock,
    SearchResultBlock,
    TextBlock,
    TextSource,
    UrlSource,
)
from proxy.protocols.shapes import type_of


def content_parts(block: Json, at: str, takes_pdf: bool) -> list[Json]:
    match type_of(block, at):
        case "document":
            return _document(read_fields(MediaBlock, block, at), f"{at}.source", takes_pdf)
        case "search_result":
            found = read_fields(SearchResultBlock, block, at)
            return _text_parts(found.title, found.source, *(passage.text for passage in found.content))
        case _:
            return [_text_or_image(block, at)]


def unsupported_type(value: Json, at: str) -> ApiError:
    kind = type_of(value, at)
    advice = " thinkgate has no files, so send the data inline." if kind == "file" else ""
    return bad_request(f"`{at}.type` is `{kind[:80]}`, which is not supported here.{advice}", f"{at}.type")


def _text_or_image(block: Json, at: str) -> Json:
    match type_of(block, at):
        case "text":
            return text_part(read_fields(TextBlock, block, at).text)
        case "image":
            url = _url_of(read_fields(MediaBlock, block, at).source, f"{at}.source")
            return {"type": "image_url", "image_url": {"url": url}}
        case _:
            raise unsupported_type(block, at)


def _url_of(source: Json, at: str) -> str:
    match type_of(source, at):
        case "base64":
            inline = read_fields(InlineSource, source, at)
            return f"data:{inline.media_type};base64,{inline.data}"
        case "url":
            return read_fields(UrlSource, source, at).url
        case _:
            raise unsupported_type(source, at)


def _document(document: MediaBlock, at: str, takes_pdf: bool) -> list[Json]:
    source = document.source
    match type_of(source, at):
        case "text":
            return _text_parts(document.title, document.context, read_fields(TextSource, source, at).data)
        case "content":
            blocks = enumerate(read_fields(BlocksSource, source, at).content)
            parts = [_text_or_image(block, f"{at}.content[{position}]") for position, block in blocks]
            return [*_text_parts(document.title, document.context), *parts]
        case _:
            return _pdf(document, _url_of(source, at), takes_pdf)


def _pdf(document: MediaBlock, url: str, takes_pdf: bool) -> list[Json]:
    is_inline = url.startswith("data:")
    if takes_pdf and is_inline:
        file = {"filename": document.title or "document.pdf", "file_data": url}
        return [*_text_parts(document.context), {"type": "file", "file": file}]
    # A 400 would end the conversation, because the client sends the same PDF on every later turn.
    name = document.title or ("untitled" if is_inline else url)
    return [text_part(f"[A PDF ({' '.join(name.split())}) was left out, because it cannot be read here.]")]


def _text_parts(*texts: str | None) -> list[Json]:
    return [text_part(text) for text in texts if text]
