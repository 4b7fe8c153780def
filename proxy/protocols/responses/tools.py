"""Every kind of Responses tool, offered to a chat backend as a plain function."""

import hashlib
import re
from dataclasses import dataclass
from itertools import islice
from typing import Literal

from proxy.core.codec import Json
from proxy.core.errors import bad_request
from proxy.core.fields import read_fields
from proxy.protocols.responses.fields import Named, Namespace, Tool, ToolChoice, ToolSearch
from proxy.protocols.shapes import type_of
from proxy.protocols.translation import forced_function, function_tool

Kind = Literal["function", "custom", "tool_search"]

SEARCH = "tool_search"
_LONGEST_NAME = 64
_ONE_STRING = {"type": "object", "properties": {"input": {"type": "string"}}, "required": ["input"]}


def flat_name(namespace: str | None, name: str) -> str:
    """The backend's name for a tool. The digest keeps it unique, whatever other tools a turn has."""
    if not namespace:
        return name
    digest = hashlib.sha256(f"{namespace}\0{name}".encode()).hexdigest()[:6]
    readable = re.sub(r"[^A-Za-z0-9_-]", "_", f"{namespace}__{name}")
    return f"{readable[len(digest) + 1 - _LONGEST_NAME :]}_{digest}"


@dataclass(frozen=True, slots=True)
class Offer:
    kind: Kind
    name: str
    namespace: str | None = None
    function: Json | None = None
    deferred: bool = False


class Toolbox:
    def __init__(self) -> None:
        self._offers: dict[str, Offer] = {}
        self._namespaces_of: dict[str, set[str | None]] = {}
        self._members_of: dict[str | None, list[str]] = {}
        self.dropped: set[str] = set()

    def add(
        self, tools: list[Json], at: str, *, loaded: bool = False, within: Namespace | None = None
    ) -> None:
        """Take the tools found at the path `at`. Those that a search `loaded` are deferred no longer."""
        for position, tool in enumerate(tools):
            where = f"{at}[{position}]"
            kind = type_of(tool, where)
            if kind in ("function", "custom"):
                self._add_callable(kind, read_fields(Tool, tool, where), loaded, within)
            elif kind == "namespace" and within is None:
                namespace = read_fields(Namespace, tool, where)
                self.add(namespace.tools, f"{where}.tools", loaded=loaded, within=namespace)
            elif kind == SEARCH and (search := read_fields(ToolSearch, tool, where)).execution == "client":
                function = function_tool(SEARCH, search.description, search.parameters)
                self._offers[SEARCH] = Offer("tool_search", SEARCH, function=function)
            else:
                self.dropped.add(kind)

    def find(self, called: str) -> Offer:
        """The tool that the backend means. A model may leave out the namespace, as prompts often do."""
        if offer := self._offers.get(called):
            return offer
        homes = list(islice(self._namespaces_of.get(called, ()), 2))
        return self._offers[flat_name(homes[0], called)] if len(homes) == 1 else Offer("function", called)

    def chat_fields(self, choice: ToolChoice | None) -> Json:
        """`tools` and `tool_choice`, or neither."""
        searchable = SEARCH in self._offers and self._offers[SEARCH].kind == SEARCH
        names = [name for name, offer in self._offers.items() if not (offer.deferred and searchable)]
        chosen: Json | str | None = None
        if choice is None or not names:
            pass
        elif choice.type in ("auto", "none", "required"):
            chosen = choice.type
        elif choice.type == "allowed_tools":
            names = list(
                dict.fromkeys(name for tool in dict.fromkeys(choice.tools) for name in self._named_by(tool))
            )
            chosen = choice.mode
        elif len(forced := self._named_by(choice)) == 1:
            names = list(dict.fromkeys(names + forced))
            chosen = forced_function(forced[0])
        else:
            wanted = choice.name or choice.type
            raise bad_request(
                f"`tool_choice` asks for `{wanted}`, which is not one tool on offer.", "tool_choice"
            )
        tools = [self._offers[name].function for name in names]
        return {"tools": tools, **({"tool_choice": chosen} if chosen else {})} if tools else {}

    def _named_by(self, tool: Named) -> list[str]:
        if tool.type == "namespace":
            return self._members_of.get(tool.name or "", [])
        if tool.type not in ("function", "custom", SEARCH):
            return []
        offer = self.find(flat_name(tool.namespace, tool.name or tool.type))
        return [flat_name(offer.namespace, offer.name)] if offer.function else []

    def _add_callable(self, kind: str, tool: Tool, loaded: bool, within: Namespace | None) -> None:
        namespace = within.name if within else None
        name = flat_name(namespace, tool.name)
        deferred = not loaded and bool(tool.defer_loading or (within and within.defer_loading))
        # A chat tool has only a description, so a grammar goes there too. So does the description
        # of a namespace, in the first of its tools.
        notes = [
            within.description if within and namespace not in self._members_of else None,
            tool.description,
        ]
        self._namespaces_of.setdefault(tool.name, set()).add(namespace)
        self._members_of.setdefault(namespace, []).append(name)
        if kind == "custom":
            if tool.format and (grammar := tool.format.get("definition")):
                notes.append(f"`input` must match this {tool.format.get('syntax')} grammar:\n{grammar}")
            function = function_tool(name, "\n\n".join(filter(None, notes)), _ONE_STRING)
            self._offers[name] = Offer("custom", tool.name, namespace, function, deferred)
        else:
            function = function_tool(name, "\n\n".join(filter(None, notes)), tool.parameters, tool.strict)
            self._offers[name] = Offer("function", tool.name, namespace, function, deferred)
