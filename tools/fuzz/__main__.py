"""Coverage-guided fuzzing of the hand-written parsers, one target after another. A finding exits with 1."""

import argparse
import importlib
import subprocess
import sys
from pathlib import Path

import atheris

TARGETS = ("sse", "chunks", "think_tags", "values", "shortcut")
HOME = Path(__file__).parents[2] / "build" / "fuzz"


def fuzz(name, seconds, replay):
    """libFuzzer ends the process when it is done."""
    with atheris.instrument_imports(include=["proxy", "tools"]):
        check = importlib.import_module(f"tools.fuzz.{name}").check
    (corpus := HOME / name).mkdir(parents=True, exist_ok=True)
    flags = [
        f"-max_total_time={seconds}",
        f"-artifact_prefix={HOME}/{name}-",
        "-max_len=1024",
        "-len_control=0",
    ]
    flags += ["-verbosity=0", "-print_final_stats=1"]
    atheris.Setup([name, *flags, replay or str(corpus)], lambda data: check(atheris.FuzzedDataProvider(data)))
    atheris.Fuzz()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--targets", nargs="+", choices=TARGETS, default=TARGETS)
    parser.add_argument("--seconds", type=int, default=120, help="for each target")
    parser.add_argument("--replay", metavar="FILE", help="run one target on an input that it saved")
    options = parser.parse_args()
    if len(options.targets) == 1:
        fuzz(options.targets[0], options.seconds, options.replay)
    if options.replay:
        parser.error("--replay needs one target")
    failed = []
    for name in options.targets:
        print(f"{name}:", flush=True)
        command = [sys.executable, "-m", "tools.fuzz", "--targets", name, "--seconds", str(options.seconds)]
        if subprocess.run(command).returncode:
            failed.append(name)
    print(f"Findings in {', '.join(failed)}." if failed else "No findings.")
    return 1 if failed else 0


if __name__ == "__main__":
    raise SystemExit(main())
