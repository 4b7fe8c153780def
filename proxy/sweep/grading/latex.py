"""Finding an expression in a reply, and taking off what does not change its value."""

import re
import unicodedata

_BOX = re.compile(r"\\(?:boxed|fbox)(?:\s*\{(?!\s*\})| (?P<bare>[^\s${]+))")
_BRACE = re.compile(r"\\.|[{}]", re.DOTALL)
_SPAN = re.compile(
    r"\$\$([^$]+)\$\$|\\\((.+?)\\\)|\\\[(.+?)\\\]|(?<!\\)\$((?:\\\$|[^$\n])+?)(?<![\s\\])\$(?!\d)", re.DOTALL
)
_TAIL = 1000  # characters in which a closing expression or a unit is looked for

_SUPERSCRIPT = re.compile("[⁻⁰¹²³⁴-⁹]+")
_VULGAR_FRACTION = re.compile("[¼-¾⅐-⅞]")
_SYMBOLS = str.maketrans(
    {
        "\N{MINUS SIGN}": "-",
        "\N{EN DASH}": "-",
        "π": r"\pi ",
        "×": r"\times ",
        "·": r"\cdot ",
        "∞": r"\infty ",
        "≤": r"\le ",
        "≥": r"\ge ",
    }
)
_IN_A_NUMBER = re.compile(r"\{(?=,\})|(?<=\{,)\}|\\!\s*|(?<=\d)\\,(?=\d{3})|\\(?=[$%])")
_DEGREES = re.compile(r"(?:°|\^\s*\\circ|\^\s*\{\s*\\circ\s*\}|\\degree)(?:\s?[CF]\b)?")
_SPACING = re.compile(
    r"(?<!\\)\\[,;: ()\[\]]|\\q?quad|\\displaystyle|\\(?:left|right)(?![a-z])|[$€£¥~]|\*\*(?!\d)|^\*\*"
)
_TEXT = r"\\(?:text(?:bf|it|rm|normal)?|math(?:rm|bf|it)|mbox)\s*\{([^{}]*)\}"
_SQUARED = r"(?:\^(?:-?[123]|\{-?[123]\}))"
_UNITS = (
    r"(?:(?:square|sq\.?|cubic) )?(?:[cmk]m|[km]g|m[lL]|ft|mph|km/h|m/s|lbs?|oz|hrs?|mins?|inch(?:es)?"
    r"|feet|foot|(?:centi|milli|kilo)?(?:met(?:er|re)|gram|lit(?:er|re))s?|percent"
    r"|(?:degree|radian|unit|dollar|cent|euro|pound|mile|yard|second|minute|hour|day|week|month|year)s?)"
)
_BARE_UNIT = re.compile(rf"(?<=[\d}}])(?: ?{_UNITS}|(?<=\d) [mgL])$")
_UNIT_IN_TEXT = re.compile(rf"(?<=[^\s=,(])\s*(?:{_TEXT}{_SQUARED}?/?)+$")
_POWER_OF_A_UNIT = re.compile(rf"(\b{_UNITS}|\d ?{_UNITS}|\d m|\\text\{{[^{{}}]*\}}){_SQUARED}")
# These follow a number as a unit does, and change what it means.
NOT_A_UNIT = re.compile(
    r"(?i)\b(?:hundred|thousand|[a-z]+illion|dozen|pi|or|not|[ap]\.?m)\b|\{\s*[ie]\s*\}|[万亿]"
)

_FUNCTIONS = r"(?:sqrt|sin|cos|tan|cot|sec|csc|log|ln|exp|pi)\b"
_COMMAND = re.compile(rf"\\(?:begin|end)\{{\w+\}}|\\[A-Za-z]+|\b(?:{_FUNCTIONS}|and\b)")
# Arithmetic would make equals of different dates, times, versions and sequences.
_NOT_ARITHMETIC = re.compile(
    r"\d+([-/.])\d+(\1\d+)+|\d+(:\d\d)+|\d+( \d+)+|\d+-\d+|[^\W\d]+( [^\W\d]+)*[+#]*"
)
_WORD = re.compile(r"[^\W\d_]{3,}|[\u3040-\u9fff]")
_PROSE = re.compile(
    rf"(?<![\\\w{{])(?!{_FUNCTIONS})(?:[^\W\d_]{{3,}}|(?i:is|it|so|be|of|to|at|as|or|in)\b)|[\u3040-\u9fff]|[.:]\s|\n"
)


def last_box(text: str) -> str | None:
    """What the last `\\boxed{}` holds. One that is never closed holds the rest of the text."""
    if not (boxes := list(_BOX.finditer(text))):
        return None
    box, depth = boxes[-1], 1
    if box["bare"]:
        return box["bare"]
    for brace in _BRACE.finditer(text, box.end()):
        if not (depth := depth + {"{": 1, "}": -1}.get(brace[0], 0)):
            return text[box.end() : brace.start()].strip()
    return text[box.end() :]


def plain(text: str) -> str:
    """With one spelling for each symbol. Unicode's own normal form would turn 10² into 102."""
    text = _SUPERSCRIPT.sub(lambda found: f"^{{{found[0]}}}", text)
    text = _VULGAR_FRACTION.sub(_as_fraction, text)
    text = unicodedata.normalize("NFKC", text).translate(_SYMBOLS)
    text = re.sub(r"√(\d+|[a-z])?", lambda found: rf"\sqrt{{{found[1]}}}" if found[1] else r"\sqrt", text)
    return _POWER_OF_A_UNIT.sub(r"\1", _DEGREES.sub("", _IN_A_NUMBER.sub("", text))).strip()


def bare(expression: str) -> str:
    """Without its delimiters, spacing, degrees, currency, unit and fonts."""
    text = _SPACING.sub(" ", plain(expression)).strip().rstrip(". ")
    unit = _UNIT_IN_TEXT.search(text, len(text) - _TAIL)
    if unit and not NOT_A_UNIT.search(unit[0]) and is_maths(text[: unit.start()]):
        text = text[: unit.start()]
    text = re.sub(_TEXT, r"\1", re.sub(_TEXT, r"\1", text))
    return _BARE_UNIT.sub("", " ".join(text.split()))


def is_maths(text: str) -> bool:
    """To math-verify, a word is a product of letters, so Pairs would equal Paris."""
    rest = _COMMAND.sub(" ", text)
    is_sum = re.search(r"[+=^]|\\frac", text) and not re.search(r"[^\W\d_]{4,}", rest)
    return (
        bool(re.search(r"[\w\\]", text))
        and not _NOT_ARITHMETIC.fullmatch(text)
        and bool(is_sum or not _WORD.search(rest))
    )


def closing_expression(text: str) -> str:
    """The last stretch of maths in a reply that has no box."""
    text = plain(text)[-_TAIL:]
    spans = list(_SPAN.finditer(text))
    if spans and not re.search(r"\d", text[spans[-1].end() :]):
        return next(filter(None, spans[-1].groups()))
    pieces = [piece.strip(" *,.;:!`") for piece in _PROSE.split(text)]
    return next((piece for piece in reversed(pieces) if re.search(r"[\d\\]|\w\s*[-+^/]\s*\w", piece)), "")


def _as_fraction(found: re.Match[str]) -> str:
    above, below = unicodedata.normalize("NFKC", found[0]).split("\N{FRACTION SLASH}")
    return rf"\frac{{{above}}}{{{below}}}"
