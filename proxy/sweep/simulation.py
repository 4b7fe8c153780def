"""The model behind `sweep --demo`. It knows each answer, and gives it only after enough thought."""

import itertools
import random
from collections.abc import Sequence
from pathlib import Path

from proxy.core.codec import Json
from proxy.demo import Mind
from proxy.sweep.grading.matching import final_answer
from proxy.sweep.prompts import Prompt

SAMPLES = Path(__file__).with_name("samples.jsonl")
SECONDS_PER_TOKEN = 0.001

_THOUGHT = "This simulated thought stands in for a real one, and only its length matters. Wait, is that so?"


class Simulation:
    def __init__(self, prompts: Sequence[Prompt]) -> None:
        self._answers = {prompt.text: final_answer([*prompt.answers, "yes"][0]) for prompt in prompts}

    def script(self, request: Json) -> Mind:
        question = Prompt(0, request["messages"]).text
        dice = random.Random(question)
        length = round(dice.lognormvariate(6.2, 0.6))
        thought = " ".join(itertools.islice(itertools.cycle(_THOUGHT.split()), length))
        answer = f"The simulated answer is {self._answers.get(question, 'yes')}."
        return Mind(thought, answer, needs=length * dice.uniform(-0.05, 0.35))
