"""The tools of a Messages request, offered to a chat backend as functions."""

from proxy.core.codec import Json
from proxy.core.errors import bad_request
from proxy.core.fields import read_fields
from proxy.protocols.messages.fields import ToolDefinition, ToolUseChoice
from proxy.protocols.shapes import type_of
from proxy.protocols.translation import forced_function, function_tool

_CHOICES = {"auto": "auto", "any": "required", "none": "none"}


class ToolCatalogue:
    """Every tool that the client defined. A deferred one is offered only once something has named it."""

    def __init__(self) -> None:
        self._defined: dict[str, Json] = {}
        self._offered: dict[str, Json] = {}
        self.dropped: set[str] = set()

    def define(self, tool: Json, at: str) -> str | None:
        """Take a tool and return its name, or drop it if only Anthropic's servers know what it does."""
        if tool.get("input_schema") is None and tool.get("type") not in (None, "custom"):
            self.dropped.add(type_of(tool, at))
            return None
        defined = read_fields(ToolDefinition, tool, at)
        name = defined.name
        self._defined[name] = function_tool(name, defined.description, defined.input_schema, defined.strict)
        if not defined.defer_loading:
            self.offer(name)
        return name

    def offer(self, name: str) -> bool:
        """Offer a tool, if there is one of this name. A new one goes last, which spares the prefix cache."""
        if name in self._defined:
            self._offered[name] = self._defined[name]
        return name in self._defined

    def chat_fields(self, choice: ToolUseChoice | None) -> Json:
        """`tools` and the fields that depend on it, or nothing if no tool is on offer."""
        is_forced = choice is not None and choice.type == "tool" and self.offer(choice.name or "")
        if not self._offered:
            return {}
        fields: Json = {"tools": list(self._offered.values())}
        if choice is None:
            return fields
        if choice.type == "tool" and not is_forced:
            raise bad_request(
                "`tool_choice.name` must name a tool with an `input_schema`.", "tool_choice.name"
            )
        fields["tool_choice"] = _CHOICES.get(choice.type) or forced_function(choice.name or "")
        if choice.disable_parallel_tool_use:
            fields["parallel_tool_calls"] = False
        return fields
