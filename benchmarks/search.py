"""Count the compiles of `compile --search` on simulated compilers, beside those of trying the levers in order.

No real compile is run. Exits 1 if the search misses, or needs over 8 compiles for one IPU's memory proportion.
"""

from __future__ import annotations

import functools
import statistics
import sys
from pathlib import Path
from typing import Any, Iterator

sys.path.insert(0, str(Path(__file__).resolve().parent.parent / "tests"))
from scripted_sdk import simulated  # type: ignore[import-not-found]

SEEDS = range(100)


def levers_in_order(source: dict[str, Any]) -> Iterator[dict[str, Any]]:
    """Yield what a user does by hand: lower all proportions by 0.05 at a time, then add lever after lever."""
    yield from ({"available_memory_proportion": round(0.6 - 0.05 * step, 2)} for step in range(12))
    recompute = {"checkpoint_modules": ["<layers>"]} if "layers_per_ipu" in source else {"recompute_mode": "auto"}
    steps: list[Any] = [
        {"enable_optimizer_rts": True},
        {"offload_optimizer": True},
        {"exchange_memory_target": "memory"},
        recompute,
    ]
    steps += [{"micro_batch_size": size, "gradient_accumulation": 128 // size} for size in (4, 2, 1)]
    changes: dict[str, Any] = {"available_memory_proportion": 0.15}
    for step in steps:
        changes = {**changes, **step}
        yield changes


def by_hand(compiler: Any) -> tuple[bool, int]:
    for count, changes in enumerate(levers_in_order(compiler.source), 1):
        if compiler.compile(changes)[1].outcome == "compiled":
            return True, count
    return False, count


def by_search(compiler: Any) -> tuple[bool, int]:
    changes, rounds = simulated.search(compiler)
    return changes is not None, len(rounds)


def described(results: list[tuple[bool, int]]) -> str:
    counts = [count for _, count in results]
    return f"{statistics.median(counts):6g} {max(counts):4} {sum(found for found, _ in results):5}"


def main() -> int:
    kinds = {f"one IPU, {one.__name__}": functools.partial(simulated.one_proportion, one) for one in simulated.CURVES}
    kinds.update({"several IPUs": simulated.several_proportions, "other levers": simulated.other_levers})
    print(f"{len(SEEDS)} compilers each  {'search':>17} {'in order':>18}\n{'':20}" + "  median most found" * 2)
    passes = True
    for name, make in kinds.items():
        searched = [by_search(make(seed)) for seed in SEEDS]
        print(f"{name:20}  {described(searched)}  {described([by_hand(make(seed)) for seed in SEEDS])}")
        passes &= all(found and (count <= 8 or not name.startswith("one")) for found, count in searched)
    return 0 if passes else 1


if __name__ == "__main__":
    sys.exit(main())
