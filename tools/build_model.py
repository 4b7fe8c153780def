"""Train the live tests' tiny Llama from nothing: `python -m tools.build_model OUT.gguf`.

It recites tests/live/prompts.py. That shows how real servers treat a reasoning model, and says nothing
about the quality of answers.
"""

import random
import re
import sys
from collections import Counter
from functools import cache
from itertools import pairwise
from pathlib import Path

import gguf
import torch
from torch import Tensor, nn
from torch.nn import functional

from tests.live.prompts import DOUBTFUL, FOREVER, ONE_CITY, SCRIPTS, TWO_CITIES

WIDTH, HEADS, LAYERS, HIDDEN, EPSILON = 128, 2, 2, 256, 1e-5
STEPS, BATCH = 1000, 16
TEMPLATE = Path(__file__).parent.parent / "tests" / "live" / "chat_template.jinja"
CLOSING_LINE = "\n\nI am out of thinking time, so I will answer now."
CUE = "\n**Final Answer**\n\\boxed"
CONTROL = ["<|im_start|>", "<|im_end|>"]
TAGS = ["<think>", "</think>", "<tool_call>", "</tool_call>"]
WORDS = re.compile("|".join(map(re.escape, CONTROL + TAGS)) + r"| ?[A-Za-z]+|[\s\S]")


class Vocabulary:
    """Byte pairs, merged until each English word is one token. Anything else is spelt in bytes."""

    def __init__(self, text: str) -> None:
        visible = [*range(33, 127), *range(161, 173), *range(174, 256)]
        hidden = [byte for byte in range(256) if byte not in visible]
        self.letters = [chr(byte if byte in visible else 256 + hidden.index(byte)) for byte in range(256)]
        self.merges = []
        words = [
            self._spell(word) for word in WORDS.findall(text) if word.strip().isalpha() and word.isascii()
        ]
        while pairs := Counter(pair for word in words for pair in pairwise(word)):
            self.merges.append(pairs.most_common(1)[0][0])
            words = [self._merge(word, self.merges[-1]) for word in words]
        self.tokens = list(
            dict.fromkeys(CONTROL + TAGS + self.letters + ["".join(pair) for pair in self.merges])
        )
        self._word = cache(self._word)

    def encode(self, text: str) -> list[int]:
        return [token for word in WORDS.findall(text) for token in self._word(word)]

    def _word(self, word: str) -> list[int]:
        pieces = [word] if word in CONTROL + TAGS else self._spell(word)
        for pair in self.merges:
            pieces = self._merge(pieces, pair)
        return [self.tokens.index(piece) for piece in pieces]

    def _spell(self, word: str) -> list[str]:
        return [self.letters[byte] for byte in word.encode()]

    @staticmethod
    def _merge(pieces: list[str], pair: tuple[str, str]) -> list[str]:
        merged = []
        for piece in pieces:
            if merged and (merged[-1], piece) == pair:
                merged[-1] += piece
            else:
                merged.append(piece)
        return merged


def rotated(heads: Tensor) -> Tensor:
    half = heads.shape[-1] // 2
    angles = torch.outer(torch.arange(heads.shape[-2]), 10_000 ** (-torch.arange(half) / half))
    pairs = torch.view_as_complex(heads.unflatten(-1, (half, 2)).contiguous())
    return torch.view_as_real(pairs * torch.polar(torch.ones_like(angles), angles)).flatten(-2)


class Block(nn.Module):
    """The attributes have GGUF's names for them."""

    def __init__(self) -> None:
        super().__init__()
        self.attn_norm, self.ffn_norm = (nn.RMSNorm(WIDTH, EPSILON) for _ in range(2))
        self.attn_q, self.attn_k, self.attn_v, self.attn_output = (
            nn.Linear(WIDTH, WIDTH, False) for _ in range(4)
        )
        self.ffn_gate, self.ffn_up = (nn.Linear(WIDTH, HIDDEN, False) for _ in range(2))
        self.ffn_down = nn.Linear(HIDDEN, WIDTH, False)

    def forward(self, state: Tensor) -> Tensor:
        normed = self.attn_norm(state)
        layers = (self.attn_q, self.attn_k, self.attn_v)
        query, key, value = (layer(normed).unflatten(-1, (HEADS, -1)).transpose(1, 2) for layer in layers)
        mixed = functional.scaled_dot_product_attention(rotated(query), rotated(key), value, is_causal=True)
        state = state + self.attn_output(mixed.transpose(1, 2).flatten(2))
        normed = self.ffn_norm(state)
        return state + self.ffn_down(functional.silu(self.ffn_gate(normed)) * self.ffn_up(normed))


class Llama(nn.Module):
    def __init__(self, tokens: int) -> None:
        super().__init__()
        self.token_embd = nn.Embedding(tokens, WIDTH)
        self.blk = nn.Sequential(*(Block() for _ in range(LAYERS)))
        self.output_norm = nn.RMSNorm(WIDTH, EPSILON)
        self.output = nn.Linear(WIDTH, tokens, False)

    def forward(self, ids: Tensor) -> Tensor:
        return self.output(self.output_norm(self.blk(self.token_embd(ids))))


def example() -> tuple[str, str]:
    """(given, to learn): a whole reply, or the answer after reasoning was cut in one of the servers' ways."""
    prompt, (thought, answer) = random.choice(list(SCRIPTS.items()))
    tools = "<|im_start|>system\nTools: get_weather<|im_end|>\n" if prompt in (ONE_CITY, TWO_CITIES) else ""
    given = f"{tools}<|im_start|>user\n{prompt}<|im_end|>\n<|im_start|>assistant\n"
    if random.random() < 0.35:
        return given, f"<think>\n{thought}" + (
            "" if prompt == FOREVER else f"\n</think>\n\n{answer}<|im_end|>"
        )
    if prompt == DOUBTFUL:
        return peek_example(given, thought, answer)
    words = WORDS.findall(thought)
    so_far = "".join(words[: random.randint(0, min(len(words), 30))]) + random.choice([CLOSING_LINE, ""])
    given += "<think>" + "\n" * random.randint(0, 1) + so_far + "\n" * random.randint(0, 1) + "</think>"
    blank = "\n" * random.randint(0, 3)
    return given + blank, ("" if blank else "\n") + f"{answer}<|im_end|>"


def peek_example(given: str, thought: str, answer: str) -> tuple[str, str]:
    """A peek before a "Wait", or the answer after one. Before the first, the model is torn."""
    doubts = [doubt.start() for doubt in re.finditer(" Wait", thought)]
    place = random.choice([doubts[0], *doubts])
    guess = random.choice(["{41}", "{42}"]) if place == doubts[0] else "{42}"
    given += f"<think>\n{thought[:place]}{CUE}"
    if random.random() < 0.6:
        return given, f"{guess}\n</think>\n\n{answer}<|im_end|>"
    given += guess + "\n" * random.randint(0, 1) + "</think>" + "\n" * random.randint(1, 3)
    return given, f"{answer}<|im_end|>"


def train(vocabulary: Vocabulary) -> Llama:
    model = Llama(len(vocabulary.tokens))
    optimizer = torch.optim.AdamW(model.parameters())
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 3e-3, total_steps=STEPS)
    for step in range(1, STEPS + 1):
        pairs = [[vocabulary.encode(text) for text in example()] for _ in range(BATCH)]
        ids = nn.utils.rnn.pad_sequence([torch.tensor(given + learn) for given, learn in pairs], True)
        targets = nn.utils.rnn.pad_sequence([torch.tensor([-100] * len(g) + t) for g, t in pairs], True, -100)
        loss = functional.cross_entropy(model(ids[:, :-1]).transpose(1, 2), targets[:, 1:])
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        schedule.step()
        if step % 100 == 0:
            print(f"step {step} of {STEPS}: loss {loss.item():.4f}", flush=True)
    return model


def save(model: Llama, vocabulary: Vocabulary, path: str) -> None:
    file = gguf.GGUFWriter(path, "llama")
    file.add_context_length(4096)
    file.add_embedding_length(WIDTH)
    file.add_feed_forward_length(HIDDEN)
    file.add_block_count(LAYERS)
    file.add_head_count(HEADS)
    file.add_head_count_kv(HEADS)
    file.add_layer_norm_rms_eps(EPSILON)
    file.add_file_type(gguf.LlamaFileType.ALL_F32)
    file.add_tokenizer_model("gpt2")
    file.add_tokenizer_pre("gpt-2")
    file.add_token_list(vocabulary.tokens)
    kinds = dict.fromkeys(CONTROL, gguf.TokenType.CONTROL) | dict.fromkeys(TAGS, gguf.TokenType.USER_DEFINED)
    file.add_token_types([kinds.get(token, gguf.TokenType.NORMAL) for token in vocabulary.tokens])
    file.add_token_merges([" ".join(pair) for pair in vocabulary.merges])
    file.add_bos_token_id(0)
    file.add_eos_token_id(1)
    file.add_add_bos_token(False)
    file.add_chat_template(TEMPLATE.read_text())
    for name, weights in model.state_dict().items():
        file.add_tensor(name, weights.numpy())
    file.write_header_to_file()
    file.write_kv_data_to_file()
    file.write_tensors_to_file()
    file.close()


if __name__ == "__main__":
    random.seed(0)
    torch.manual_seed(0)
    known = Vocabulary("".join("".join(example()) for _ in range(100)))
    save(train(known), known, sys.argv[1])
