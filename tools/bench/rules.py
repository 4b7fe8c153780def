"""What the loop rule adds to a token, with no sockets in the way."""

import time

from tests.support.pure import chat
from tools.bench.backend import frames


def loop_rule_cost(tokens):
    """In microseconds: the same reasoning with the rule, less without it."""
    stream = frames(2 * tokens, False, False)
    stream = [*stream[: tokens + 1], stream[-1]]

    def seconds(break_loops):
        start = time.process_time()
        reply = chat(stream, dialect="ollama", policy={"break_loops": break_loops})
        assert reply.outcome.ending.status == "completed" and not reply.outcome.cut
        return time.process_time() - start

    return (seconds(True) - seconds(False)) / tokens * 1e6
