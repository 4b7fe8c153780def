"""Turning the fuzzer's bytes into inputs. `source` is an atheris.FuzzedDataProvider."""

import itertools


def pick(source, choices):
    return source.PickValueInList(list(choices))


def some(source, most):
    return range(source.ConsumeIntInRange(0, most))


def rarely(source):
    return source.ConsumeIntInRange(0, 7) == 7


def noise(source, words, most):
    """Mostly `words`, which a parser treats specially, with any other byte among them."""
    return b"".join(
        source.ConsumeBytes(1) if rarely(source) else pick(source, words) for _ in some(source, most)
    )


def split(source, whole, most=8):
    """Pieces that are not empty, and that join to `whole`."""
    cuts = {0, len(whole), *(source.ConsumeIntInRange(0, len(whole)) for _ in some(source, most))}
    return [whole[start:end] for start, end in itertools.pairwise(sorted(cuts))]


def damaged(source, data, words):
    start = source.ConsumeIntInRange(0, len(data))
    return data[:start] + noise(source, words, 4) + data[start + source.ConsumeIntInRange(0, 4) :]
