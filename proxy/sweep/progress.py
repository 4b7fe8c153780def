"""Progress, on standard error: a bar for a terminal, and plain lines for a pipe."""

import sys

from tqdm import tqdm

from proxy.sweep.prompts import Prompt
from proxy.sweep.reply import Reply


class Progress:
    """It counts runs, of which each prompt has one for each budget and one for no budget."""

    def __init__(self, title: str, runs: int) -> None:
        print(title, file=sys.stderr)
        self._bar = tqdm(total=runs, unit="run", leave=False, smoothing=0, disable=not sys.stderr.isatty())
        self._runs, self._done = runs, 0

    def skip(self) -> None:
        """Count a run that needed no request."""
        self._advance()

    def finish(self, prompt: Prompt, reply: Reply) -> None:
        self._advance()
        if self._bar.disable or reply.error:
            budget = "no budget" if reply.budget is None else f"budget {reply.budget}"
            news = f"failed: {reply.error}" if reply.error else f"{reply.output_tokens} tokens"
            if reply.confidences and not reply.error:
                news += (
                    f", after peeks with confidence {', '.join(f'{each:.3f}' for each in reply.confidences)}"
                )
            tqdm.write(f"[{self._done}/{self._runs}] line {prompt.line}, {budget}: {news}", sys.stderr)

    def close(self) -> None:
        self._bar.close()

    def _advance(self) -> None:
        self._done += 1
        self._bar.update()
