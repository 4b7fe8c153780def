"""Reads the messages of a Messages request into a conversation."""

from collections.abc import Iterator

from proxy.core.codec import Json, dumps
from proxy.core.fields import get, read_fields
from proxy.protocols.conversation import Conversation, PastCall, media_in, text_in, text_part
from proxy.protocols.messages.content import content_parts, unsupported_type
from proxy.protocols.messages.fields import (
    Message,
    TextBlock,
    ThinkingBlock,
    ToolAdditionBlock,
    ToolReferenceBlock,
    ToolResultBlock,
    ToolUseBlock,
)
from proxy.protocols.messages.ids import backends_id_in
from proxy.protocols.messages.tools import ToolCatalogue
from proxy.protocols.shapes import type_of

# The result of a server tool is ignored too. Its type is the tool's name and `_tool_result`.
_IGNORED = ("redacted_thinking", "server_tool_use", "mcp_tool_use", "mcp_tool_listing", "tool_removal")


class MessageReader:
    """Adds each message to the conversation, and offers the deferred tools that it names."""

    def __init__(self, conversation: Conversation, tools: ToolCatalogue, takes_pdf: bool) -> None:
        self._conversation = conversation
        self._tools = tools
        self._takes_pdf = takes_pdf

    def read(self, message: Message, at: str) -> None:
        blocks = self._kept_blocks(message.content, f"{at}.content")
        if message.role == "assistant":
            for block, where in blocks:
                self._add_to_turn(block, where)
            return
        parts: list[Json] = []
        has_results = False
        for block, where in blocks:
            if block["type"] == "tool_result":
                self._add_result(read_fields(ToolResultBlock, block, where), where)
                has_results = True
            else:
                parts += self._parts_of(block, where)
        if message.role == "system":
            if parts:
                self._conversation.add_system(parts)
        elif parts or not has_results:
            # Even an empty user message stays, or the turn before it would be continued.
            self._conversation.add_user(parts)

    def _kept_blocks(self, blocks: list[Json], at: str) -> Iterator[tuple[Json, str]]:
        for position, block in enumerate(blocks):
            where = f"{at}[{position}]"
            kind = type_of(block, where)
            if kind == "tool_search_tool_result":
                self._offer_found_tools(get(block, "content.tool_references"))
            elif kind not in _IGNORED and not kind.endswith("_tool_result"):
                yield block, where

    def _add_to_turn(self, block: Json, at: str) -> None:
        match block["type"]:
            case "text":
                if text := read_fields(TextBlock, block, at).text:
                    self._conversation.add_answer(text)
            case "thinking":
                thought = read_fields(ThinkingBlock, block, at)
                self._conversation.add_reasoning(thought.thinking, thought.signature)
            case "tool_use":
                use = read_fields(ToolUseBlock, block, at)
                arguments = dumps(use.input).decode()
                self._conversation.add_call(
                    PastCall(use.id, use.name or "", arguments, backends_id=backends_id_in(use.id))
                )
            case _:
                raise unsupported_type(block, at)

    def _add_result(self, result: ToolResultBlock, at: str) -> None:
        blocks = self._kept_blocks(result.content or [], f"{at}.content")
        parts = [part for block, where in blocks for part in self._parts_of(block, where)]
        if result.is_error or result.status == "failed":
            parts = [text_part(f"Error: {text_in(parts)}"), *media_in(parts)]
        self._conversation.add_result(result.tool_use_id, parts)

    def _parts_of(self, block: Json, at: str) -> list[Json]:
        match block["type"]:
            case "tool_reference":
                return self._offer(read_fields(ToolReferenceBlock, block, at).tool_name)
            case "tool_addition":
                added = read_fields(ToolAdditionBlock, block, at).tool
                if added.definition is None:
                    return self._offer(added.name)
                return self._offer(self._tools.define(added.definition, f"{at}.tool.definition"))
            case _:
                return content_parts(block, at, self._takes_pdf)

    def _offer(self, name: str | None) -> list[Json]:
        """Offer a tool, and return the line that tells the model."""
        if name is None:
            return []
        verdict = "can now be called" if self._tools.offer(name) else "is not available"
        return [text_part(f"The tool {name} {verdict}.")]

    def _offer_found_tools(self, references: object) -> None:
        """A search that Anthropic ran is left out of the history, but the model may call what it found."""
        for reference in references if isinstance(references, list) else ():
            if isinstance(reference, dict) and isinstance(name := reference.get("tool_name"), str):
                self._tools.offer(name)
