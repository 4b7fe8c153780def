"""The model behind `sweep --demo`. It knows each answer, and gives it only after enough thought."""

import itertools
import random
from collections.abc import Sequence
from pathlib import Path

from proxy.core.codec import Json
from proxy.reasoning.planning.switches import is_thinking_off
from proxy.sweep.grading.matching import final_answer
from proxy.sweep.prompts import Prompt

SAMPLES = Path(__file__).with_name("samples.jsonl")
SECONDS_PER_TOKEN = 0.001

_THOUGHT = "This simulated thought stands in for a real one, and only its length matters."


class Simulation:
    def __init__(self, prompts: Sequence[Prompt]) -> None:
        self._answers = {prompt.text: final_answer([*prompt.answers, "yes"][0]) for prompt in prompts}

    def script(self, request: Json) -> tuple[str, str]:
        """The reasoning and the answer for a chat request."""
        messages = request["messages"]
        question = Prompt(0, messages).text
        dice = random.Random(question)
        length = round(dice.lognormvariate(6.2, 0.6))
        needed = length * dice.uniform(-0.05, 0.35)
        right = f"The simulated answer is {self._answers.get(question, 'yes')}."
        if not (request.get("continue_final_message") or is_thinking_off(request)):
            return " ".join(itertools.islice(itertools.cycle(_THOUGHT.split()), length)), right
        thought = messages[-1].values() if request.get("continue_final_message") else ()
        handed = sum(len(str(text).split()) for text in thought)
        return "", right if handed >= needed else "The simulated model had too little time, and gives up."
