"""Reasoning that arrives in the content, between tags that may be split anywhere."""

OPEN, CLOSE = "<think>", "</think>"


class LeadingTag:
    """Holds the start of a text back until it is known whether a given tag opens it."""

    __slots__ = ("_blanks", "_tag", "found", "partial")

    def __init__(self, tag: str) -> None:
        self._tag = tag
        self._blanks: list[str] = []
        self.partial = ""
        self.found: bool | None = None

    def feed(self, text: str, last: bool) -> str:
        """The text that can be released: without the tag, if that is `found`."""
        if not self.partial:
            visible = text.lstrip()
            self._blanks.append(text[: len(text) - len(visible)])
            text = visible
        text = self.partial + text
        if text.startswith(self._tag):
            self.found = True
            return text[len(self._tag) :]
        if self._tag.startswith(text) and not last:
            self.partial = text
            return ""
        self.found = False
        return "".join(self._blanks) + text


class ThinkSplitter:
    """Splits one choice's content into the think block that opens it, and the answer."""

    __slots__ = ("_opening", "_partial", "finished", "inside")

    def __init__(self, inside: bool) -> None:
        self._opening = LeadingTag(OPEN)
        self._partial = ""
        self.inside = inside
        self.finished = False  # from here on, content is all answer

    def closing(self) -> str:
        """The content that would end the think block as it stands, if one has begun."""
        if self.inside:
            return f"{CLOSE}\n\n"
        begun = self._opening.found is None and self._opening.partial
        return f"{OPEN.removeprefix(begun)}{CLOSE}\n\n" if begun else ""

    def feed(self, content: str, last: bool = False) -> tuple[str, str]:
        """(reasoning, answer). With `last`, nothing is held back."""
        if self._opening.found is None:
            content = self._opening.feed(content, last)
            if self._opening.found is None:
                return "", ""
            self.inside = self.inside or self._opening.found
        if not self.inside:
            self.finished = True
            return "", content

        reasoning, closed, answer = (self._partial + content).partition(CLOSE)
        self._partial = ""
        if closed:
            self.inside, self.finished = False, True
        elif not last and (at := reasoning.rfind("<")) >= 0 and CLOSE.startswith(reasoning[at:]):
            reasoning, self._partial = reasoning[:at], reasoning[at:]
        return reasoning, answer

    def release(self) -> str:
        """Stop looking for a think block, and give back what was held."""
        return self._opening.feed("", last=True) if self._opening.found is None else ""
