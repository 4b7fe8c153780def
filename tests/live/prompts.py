"""What the fixture model knows: each prompt, its reasoning, and its answer."""

SUM = "What is 17 + 25?"
CHINESE = "Say hello in Chinese with emoji."
FOREVER = "Think forever."
DOUBTFUL = "Are you sure?"
ONE_CITY = "What is the weather in Paris?"
TWO_CITIES = "What is the weather in Paris and Tokyo?"

WEATHER = {
    "name": "get_weather",
    "description": "Get the weather",
    "parameters": {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]},
}


def _calls(*cities):
    return "\n".join(
        f'<tool_call>\n{{"name": "get_weather", "arguments": {{"city": "{city}"}}}}\n</tool_call>'
        for city in cities
    )


SCRIPTS = {
    SUM: (
        "This is a plain sum, but care costs little. Round 17 up to 20, which borrows 3. "
        "Then 20 and 25 make 45. Paying the loan back leaves 42. "
        "As a check, 42 less 25 is 17 again, so it must be right.",
        "It comes to 42, by rounding up and then taking the difference off.",
    ),
    CHINESE: ("要打招呼 👋 with a smile 😀 and then a star 🌟 可以了。", "你好!👋😀"),
    DOUBTFUL: (
        "At first sight the sum is 41. Wait, the ones carry, so it is 42. Wait, I should check that. "
        "Taking 25 away leaves 17, as it must. Wait, the other way round, taking 17 away leaves 25. "
        "Both agree, and no slip is likely to hide in so small a sum, however long I stare at it. "
        "Nobody could ask for more care than that, so here I stop and say what I found.",
        "Yes, it is 42.",
    ),
    FOREVER: (" ".join(["Hmm, there may be more to this."] * 14), "That is enough thought."),
    ONE_CITY: ("One city is named, so one call will do.", _calls("Paris")),
    TWO_CITIES: ("Both cities need their own call.", _calls("Paris", "Tokyo")),
}
