"""Measure what `ipuopts trace` costs, within one run. It needs torch. Exits 1 if a limit is passed.

python benchmarks/trace.py [ROUNDS]
"""

from __future__ import annotations

import compileall
import json
import os
import platform
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Literal, NamedTuple

ROOT = Path(__file__).resolve().parent.parent
ROUNDS = int(sys.argv[1]) if sys.argv[1:] else 3
# BERT-large's shape by default: 24 layers of width 1024 on four IPUs, with 335 million parameters in float16.
# With "alone" the script builds the same model and ends, and so needs no PopTorch. With "growth" it has a small model
# traced to pay the fixed costs, and then one of ten times the layers between two pairs of its own, since a machine's
# speed drifts. It prints its own peak memory and seconds, which are hidden from whoever starts the command.
SCRIPT = """\
import os, resource, sys, time
import torch
from torch import nn

layers, width, way = int(sys.argv[1]), int(sys.argv[2]), sys.argv[3]


class Layer(nn.Module):
    def __init__(self):
        super().__init__()
        self.qkv, self.out = nn.Linear(width, 3 * width), nn.Linear(width, width)
        self.up, self.down = nn.Linear(width, 4 * width), nn.Linear(4 * width, width)
        self.first, self.second, self.dropout = nn.LayerNorm(width), nn.LayerNorm(width), nn.Dropout(0.1)

    def forward(self, x):
        q, k, v = (part.unflatten(-1, (16, -1)).transpose(1, 2) for part in self.qkv(x).chunk(3, -1))
        attended = self.dropout((q @ k.transpose(-1, -2) / 8).softmax(-1)) @ v
        x = self.first(x + self.dropout(self.out(attended.transpose(1, 2).flatten(2))))
        return self.second(x + self.dropout(self.down(nn.functional.gelu(self.up(x)))))


class Encoder(nn.Module):
    def __init__(self, layers):
        super().__init__()
        self.embedding, self.head = nn.Embedding(30522, width), nn.Linear(width, 2)
        self.layers = nn.Sequential(*[Layer() for _ in range(layers)])

    def forward(self, tokens, labels):
        return nn.functional.cross_entropy(self.head(self.layers(self.embedding(tokens))[:, 0]), labels)


def report(trace_seconds):
    print("measured", resource.getrusage(resource.RUSAGE_SELF).ru_maxrss, start_seconds, trace_seconds, flush=True)


def trace(model, optimizer=None):
    import poptorch

    for index, layer in enumerate(model.layers):
        poptorch.BeginBlock(layer, ipu_id=index * 4 // len(model.layers))
    options = poptorch.Options()
    options.Training.gradientAccumulation(16)
    options.TensorLocations.setOptimizerLocation(poptorch.TensorLocationSettings().useOnChipStorage(False))
    executor = poptorch.trainingModel(model, options, optimizer)
    start = time.process_time()
    hook = poptorch.registerPostCompileHook(lambda: report(time.process_time() - start))
    executor(torch.zeros(128, 128, dtype=torch.long), torch.zeros(128, dtype=torch.long))
    hook.remove()


nn.Linear.reset_parameters = nn.Embedding.reset_parameters = lambda layer: layer.weight.data.fill_(0.5)
torch.set_default_dtype(torch.float16)
model = Encoder(layers)
optimizer = torch.optim.AdamW(model.parameters())
start_seconds = time.process_time()
if way == "alone":
    report(0)
    os._exit(0)  # as a trace ends it
if way == "growth":
    for count in (4, layers, layers, 10 * layers, layers):
        trace(Encoder(count))
trace(model, optimizer)
"""


SEALING = """\
import resource, statistics, time
from ipuopts.processes.confinement import Confinement, seal
from ipuopts.processes.supervised import Supervised


def work(send):
    seal()
    send(is_done=True)


def spent():
    return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])


def seconds(confinement):
    start, process = spent(), Supervised.start(work, (), 2, confinement=confinement)
    while not process.has_ended:
        time.sleep(0.002)
    assert process.events() == [{"is_done": True}]
    process.stop()
    return spent() - start


def main(rounds):
    print(statistics.median(seconds(Confinement()) - seconds(None) for _ in range(rounds)))
"""


class Cost(NamedTuple):
    """Seconds are of CPU, over all processes, so that a busy machine gives the same figures."""

    start_seconds: float  # of the script, to import torch and build its model
    other_seconds: float  # the rest of the whole command
    mib: float  # the peak of the script's process
    traces: list[float]  # the seconds of each trace, with its checks


def children_seconds() -> float:
    times = os.times()
    return times.children_user + times.children_system


def cost(script: Path, layers: int, width: int, way: Literal["alone", "traced", "growth"]) -> Cost:
    command = [sys.executable]
    if way != "alone":
        command += ["-m", "ipuopts", "trace", "--format", "json", "--compiles", "6" if way == "growth" else "1"]
    words = [str(script), str(layers), str(width), way]
    start = children_seconds()
    done = subprocess.run([*command, *words], capture_output=True, text=True, cwd=ROOT, check=False)
    seconds = children_seconds() - start
    if done.returncode or (way != "alone" and json.loads(done.stdout)["compiles"][-1]["stage_ipus"] != [0, 1, 2, 3]):
        sys.exit(f"{words} exited with {done.returncode}: {done.stdout}{done.stderr}")
    lines = [line.split()[1:] for line in (done.stdout + done.stderr).splitlines() if line.startswith("measured")]
    peak, start_seconds, _ = map(float, lines[-1])
    traces = [float(line[-1]) for line in lines]
    if seconds < start_seconds + sum(traces):
        sys.exit(f"{words}: the script's process is missing from the command's {seconds:.2f} s")
    mib = peak / (2**20 if sys.platform == "darwin" else 2**10)
    return Cost(start_seconds, seconds - start_seconds, mib, traces)


def confinement_seconds(folder: str, system: str) -> float:
    """Return what confinement adds to a worker that does nothing, on one of the tests' kinds of system.

    That includes the cleaning up. Without an overlay, this repository is the folder that is copied.
    """
    Path(folder, "sealing.py").write_text(SEALING)
    command = [sys.executable, str(ROOT / "tests/systems.py"), system, folder, sys.executable, "-c"]
    environment = {**os.environ, "PYTHONPATH": os.pathsep.join([folder, str(ROOT)])}
    done = subprocess.check_output([*command, f"import sealing; sealing.main({3 * ROUNDS})"], cwd=ROOT, env=environment)
    return float(done)


def main() -> int:
    from torch import __version__ as torch_version

    print(f"Python {platform.python_version()}, torch {torch_version} on {platform.machine()}, {os.cpu_count()} cores")
    with tempfile.TemporaryDirectory() as folder:
        script = Path(folder, "encoder.py")
        script.write_text(SCRIPT)
        compileall.compile_dir(ROOT / "ipuopts", quiet=1)  # as pip does
        large = [(cost(script, 24, 1024, "traced"), cost(script, 24, 1024, "alone")) for _ in range(ROUNDS)]
        growths = [cost(script, 24, 64, "growth").traces[1:] for _ in range(ROUNDS)]
        ways = {"as this system allows": "as-it-is", "without namespaces": "docker"} if sys.platform == "linux" else {}
        confining = {way: confinement_seconds(folder, system) for way, system in ways.items()}
    deep = [(traces[2], statistics.mean(traces[:2] + traces[3:])) for traces in growths]
    median = statistics.median
    added = median(traced.other_seconds - alone.other_seconds for traced, alone in large)
    start = median(alone.start_seconds for _, alone in large)
    rows = [
        (
            "seconds that a trace of BERT-large's shape adds",
            added,
            3,
            f"{added / start:.0%} of its {start:.1f} s start",
        ),
        (
            "MiB that it adds to the script's process",
            median(traced.mib - alone.mib for traced, alone in large),
            100,
            f"{median(traced.mib / alone.mib for traced, alone in large):.2f} times its {large[0][1].mib:.0f} MiB",
        ),
        (
            "240 layers / 24 layers",
            median(ten / one for ten, one in deep),
            12,
            " / ".join(f"{median(runs):.2f} s" for runs in zip(*deep)),
        ),
        *((f"seconds of confinement, {way}", seconds, 0.3, "") for way, seconds in confining.items()),
    ]
    for name, figure, limit, detail in rows:
        print(f"{name:49}{figure:7.2f}  {'within' if figure <= limit else 'OVER':6} {limit:<5} {detail}")
    return any(figure > limit for _, figure, limit, _ in rows)


if __name__ == "__main__":
    sys.exit(main())
