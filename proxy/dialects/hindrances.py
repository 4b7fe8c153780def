"""What keeps thinkgate from watching or counting reasoning.

Each applies to any backend, since one may front another.
"""

# Options with which a backend hides its reasoning, or sends it all at the end, and the value that does so.
BLINDING_OPTIONS = {"reasoning.exclude": True, "reasoning_format": "hidden", "stream_reasoning": False}

# Servers' own ways of fixing the answer's format, which the answer to a peek would not obey.
CONSTRAINING_OPTIONS = (
    "structured_outputs",
    "guided_json",
    "guided_regex",
    "guided_choice",
    "guided_grammar",
    "grammar",
    "json_schema",
    "regex",
    "ebnf",
)

# With this header, llama.cpp goes on generating after a hang-up.
OUTLIVING_HEADERS = ("X-Conversation-Id",)

# Where its backend sends no reasoning count, LiteLLM makes one up, and puts `text_tokens` beside it.
GUESSING_GATEWAY_HEADER = "X-Litellm-Call-Id"
BESIDE_A_GUESS = "completion_tokens_details.text_tokens"
