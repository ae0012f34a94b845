"""Compares Tamis with DuckDB on generated statements.

Exits 1 on any wrong answer or internal error, or if 0.5% or more of the cases are refused. It needs
the modules `tamis` and `duckdb` and, for workers, the binary that $TAMIS names.
"""

from __future__ import annotations

import argparse
import math
import os
import sys
from collections.abc import Sequence
from functools import partial

from .engine import SetupError
from .judging import Outcome
from .modes import DEFAULT_MODES, MODES, Mode
from .runner import Options, Runner

_SHOWN = {outcome.name.lower(): outcome for outcome in Outcome if outcome != Outcome.NO_ORACLE}


def seeds(text: str) -> Sequence[int]:
    start, dots, stop = text.partition("..")
    return range(int(start), int(stop)) if dots else [int(seed) for seed in text.split(",")]


def modes(text: str) -> list[Mode]:
    if not all(name in MODES for name in text.split(",")):
        raise argparse.ArgumentTypeError(f"the modes are {', '.join(MODES)}")
    return [MODES[name] for name in text.split(",")]


def outcomes(text: str) -> list[Outcome]:
    if not all(name in _SHOWN for name in text.split(",")):
        raise argparse.ArgumentTypeError(f"the outcomes are {', '.join(_SHOWN)}")
    return [_SHOWN[name] for name in text.split(",")]


def parse_options() -> Options:
    parser = argparse.ArgumentParser(prog="python -m checks.differential", description=__doc__)
    add = parser.add_argument
    add("--seeds", type=seeds, default=range(1000), help="A..B, which leaves out B, or A[,B...]")
    add("--count", type=int, help="run this many seeds, from the first of --seeds on")
    add(
        "--modes",
        type=modes,
        default=DEFAULT_MODES,
        help=f"some of {','.join(MODES)}; by default the first {len(DEFAULT_MODES)}",
    )
    add("--rotate", action="store_true", help="run each case in one of the modes, in turn")
    add("--jobs", type=int, default=Options.jobs, help="how many cases to run at once")
    add("--seconds", type=float, default=math.inf, help="start no case after this long")
    add("--timeout", type=float, default=Options.timeout, help="seconds that count as a hang")
    add("--show", type=outcomes, default=Options.shown, help=f"print some of {','.join(_SHOWN)}")
    add("--most-shown", type=int, default=Options.most_shown, help="how many cases to print")
    add("--most-shrunk", type=int, default=Options.most_shrunk, help="how many cases to shrink")
    add("--no-shrink", action="store_true", help="print each case as it was generated")
    add("--shrink-seconds", type=float, default=Options.shrink_seconds, help="the time for each")
    flags = parser.parse_args()
    if flags.count is not None:
        flags.seeds = range(flags.seeds[0], flags.seeds[0] + flags.count)
    return Options(
        seeds=flags.seeds,
        binary=os.environ.get("TAMIS", "tamis"),
        modes=flags.modes,
        rotates=flags.rotate,
        jobs=flags.jobs,
        seconds=flags.seconds,
        timeout=flags.timeout,
        shown=flags.show,
        most_shown=flags.most_shown,
        most_shrunk=0 if flags.no_shrink else flags.most_shrunk,
        shrink_seconds=flags.shrink_seconds,
    )


if __name__ == "__main__":
    try:
        summary = Runner(parse_options(), partial(print, flush=True)).run()
    except SetupError as error:
        print(f"{error}\n--modes can leave it out.", file=sys.stderr)
        sys.exit(2)
    print(summary)
    sys.exit(0 if summary.has_passed() else 1)
