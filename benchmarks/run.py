"""Measure speed as ratios within one run, with bytecode cached. Exits 1 if a limit is passed."""

from __future__ import annotations

import argparse
import os
import platform
import statistics
import subprocess
import sys
import tempfile
import time
import timeit
import warnings
from pathlib import Path

import ipuopts
from ipuopts import offline

ROOT = Path(__file__).resolve().parent.parent
BASELINE = [sys.executable, "-c", "import argparse, yaml"]
COMMAND = [sys.executable, "-c", "from ipuopts.cli import run; run()", "check"]  # what the installed script does
# Peak memory survives exec, so a small process of its own starts the one that is measured.
PEAK = "import os, sys; print(os.wait4(os.spawnv(os.P_NOWAIT, sys.argv[1], sys.argv[1:]), 0)[2].ru_maxrss)"


def seconds(command: list[str], status: int = 0) -> float:
    start = time.perf_counter()
    result = subprocess.run(command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, cwd=ROOT, check=False)
    elapsed = time.perf_counter() - start
    if result.returncode != status or b"Traceback" in result.stderr:
        sys.exit(f"{command} exited with {result.returncode}: {result.stderr.decode()}")
    return elapsed


def compared(slow: list[str], fast: list[str], rounds: int) -> tuple[float, float, float]:
    """Return the median ratio, and each command's median time. The first round fills caches.

    Each ratio is of two neighbouring runs, so a drift in the machine's speed touches both of its sides.
    """
    pairs = [(seconds(slow), seconds(fast)) for _ in range(rounds + 1)][1:]
    slow_time, fast_time = (statistics.median(column) for column in zip(*pairs))
    return statistics.median(first / second for first, second in pairs), slow_time, fast_time


def refusal_cost(path: Path, text: str) -> tuple[float, float]:
    """Return the seconds and MiB that it takes to refuse a file."""
    path.write_text(text)
    command = [*COMMAND, str(path)]
    return statistics.median(seconds(command, status=1) for _ in range(3)), peak_mib(command)


def cycle_after(values: int) -> str:
    """A cycle shows only in the built file, so refusing one takes as long as reading the file."""
    return "x: [" + "1," * values + "]\nextends: refused.yaml"


def peak_mib(command: list[str]) -> float:
    out = subprocess.check_output([sys.executable, "-S", "-c", PEAK, *command], cwd=ROOT, text=True)
    return int(out.split()[-1]) / (2**20 if sys.platform == "darwin" else 2**10)


def entries_file(folder: str, count: int) -> str:
    path = Path(folder, f"{count}.yaml")
    base = "base: &base {extends: resnet50, pipeline_splits: [a], recompute_mode: none, replicas: 8}\n"
    path.write_text(base + "".join(f"entry{n}: {{<<: *base, seed: {n}, epochs: {n}}}\n" for n in range(count)))
    return str(path)


def fixing_seconds(path: Path, count: int) -> float:
    """Time `--fix` on entries that share a base and each have a fault, half of them with an entry that builds on it."""
    text = "base: &base {layers_per_ipu: [1, 1]}\n"
    for n in range(count):
        text += f"entry{n}:\n  <<: *base\n  gradient_accumulation: {4 + n}\n  recompute_mode: auto\n"
        text += f"heir{n}: {{extends: entry{n}, layers_per_ipu: [2]}}\n" * (n % 2)
    times = []
    for _ in range(3):
        path.write_text(text)
        times.append(seconds([*COMMAND, str(path), "--fix", "--strict"]))
    return statistics.median(times)


def build_times() -> tuple[float, float]:
    """Time a checked build from a Namespace, and the same calls made directly on offline options."""
    from ipuopts.report.export import python_function

    values = ipuopts.load("resnet50").to_dict()
    args = argparse.Namespace(**values, **{f"setting_{n}": n for n in range(40)})
    scope = {"poptorch": offline}
    exec(python_function(ipuopts.load(args), "train").replace("import poptorch", ""), scope)
    actions = (lambda: ipuopts.build_train_options(args, backend="offline"), scope["build_options"])
    checked, direct = (min(timeit.repeat(action, number=20, repeat=250)) / 20 for action in actions)
    return checked, direct


def main() -> int:
    warnings.simplefilter("ignore")
    print(f"Python {platform.python_version()} on {platform.machine()}, {os.cpu_count()} cores")
    with tempfile.TemporaryDirectory() as folder:
        os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
        os.environ["PYTHONPYCACHEPREFIX"] = folder
        as_json = [*COMMAND, "resnet50", "--format", "json"]
        overhead, check, baseline = compared([*COMMAND, "resnet50"], BASELINE, 150)
        json_overhead, json_check, json_baseline = compared(as_json, BASELINE, 150)
        memory = max(peak_mib([*COMMAND, "resnet50"]), peak_mib(as_json))
        growth, large, small = compared(*([*COMMAND, entries_file(folder, count)] for count in (10_000, 1_000)), 3)
        refused = Path(folder, "refused.yaml")
        refusal, refusal_memory = refusal_cost(refused, "x: [" + "{}," * 5_000_000 + "]")
        late, late_memory = refusal_cost(refused, cycle_after(499_000))
        early, _ = refusal_cost(refused, cycle_after(49_900))
        Path(folder, "fix").mkdir()
        many_fixes, few_fixes = (fixing_seconds(Path(folder, "fix", "faulty.yaml"), count) for count in (1_000, 100))
    checked, direct = build_times()
    rows = [
        ("check of one preset / import argparse, yaml", overhead, 2.5, f"{check * 1e3:.0f} / {baseline * 1e3:.0f} ms"),
        ("the same with --format json", json_overhead, 2.5, f"{json_check * 1e3:.0f} / {json_baseline * 1e3:.0f} ms"),
        ("peak MiB of those checks", memory, 30, ""),
        ("10,000 entries / 1,000 entries", growth, 12, f"{large:.2f} / {small:.2f} s"),
        ("--fix of 1,000 faulty entries / of 100", many_fixes / few_fixes, 12, f"{many_fixes:.2f} / {few_fixes:.2f} s"),
        ("ms for one checked build", checked * 1e3, 1, f"{checked / direct:.1f} times its bare calls"),
        ("seconds to refuse too many values", refusal, 2, ""),
        ("extends cycle in a full file / in a tenth", late / early, 12, f"{late:.2f} / {early:.2f} s"),
        ("peak MiB of those refusals", max(refusal_memory, late_memory), 200, ""),
    ]
    for name, figure, limit, detail in rows:
        print(f"{name:46}{figure:7.2f}  {'within' if figure <= limit else 'OVER':6} {limit:<5} {detail}")
    return any(figure > limit for _, figure, limit, _ in rows)


if __name__ == "__main__":
    sys.exit(main())
