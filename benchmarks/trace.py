"""Measure what `ipuopts trace` costs, within one run. It needs torch. Exits 1 if a limit is passed."""

from __future__ import annotations

import json
import os
import platform
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).resolve().parent.parent
ROUNDS = 3
# BERT-large's shape by default: 24 layers of width 1024 on four IPUs, with 335 million parameters in float16.
# With "alone" the script builds the same model and ends, and so needs no PopTorch. Either way it prints its own
# peak memory and seconds as it ends, since the command's child process is hidden from whoever starts the command.
SCRIPT = """\
import os, resource, sys, time
import torch
from torch import nn

layers, width, is_alone = int(sys.argv[1]), int(sys.argv[2]), sys.argv[3] == "alone"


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
    def __init__(self):
        super().__init__()
        self.embedding, self.head = nn.Embedding(30522, width), nn.Linear(width, 2)
        self.layers = nn.Sequential(*[Layer() for _ in range(layers)])

    def forward(self, tokens, labels):
        return nn.functional.cross_entropy(self.head(self.layers(self.embedding(tokens))[:, 0]), labels)


def leave(status, exit=os._exit):
    print("measured", resource.getrusage(resource.RUSAGE_SELF).ru_maxrss, time.perf_counter() - start, flush=True)
    exit(status)


torch.set_default_dtype(torch.float16)
model = Encoder()
optimizer = torch.optim.AdamW(model.parameters())
start, os._exit = time.perf_counter(), leave
if is_alone:
    leave(0)

import poptorch

for index, layer in enumerate(model.layers):
    poptorch.BeginBlock(layer, ipu_id=index * 4 // layers)
options = poptorch.Options()
options.Training.gradientAccumulation(16)
executor = poptorch.trainingModel(model, options, optimizer)
executor(torch.zeros(128, 128, dtype=torch.long), torch.zeros(128, dtype=torch.long))
"""


class Cost(NamedTuple):
    seconds: float  # of the whole command
    mib: float  # the peak of the script's process
    own_seconds: float  # from the finished model to the end of the script


def cost(script: Path, layers: int, width: int, is_traced: bool) -> Cost:
    command = [sys.executable, "-m", "ipuopts", "trace", "--format", "json"] if is_traced else [sys.executable]
    words = [str(script), str(layers), str(width), "traced" if is_traced else "alone"]
    start = time.perf_counter()
    done = subprocess.run([*command, *words], capture_output=True, text=True, cwd=ROOT, check=False)
    seconds = time.perf_counter() - start
    if done.returncode or (is_traced and json.loads(done.stdout)["compiles"][0]["stage_ipus"] != [0, 1, 2, 3]):
        sys.exit(f"{words} exited with {done.returncode}: {done.stdout}{done.stderr}")
    peak, own_seconds = (done.stdout + done.stderr).partition("measured")[2].split()[:2]
    return Cost(seconds, int(peak) / (2**20 if sys.platform == "darwin" else 2**10), float(own_seconds))


def main() -> int:
    from torch import __version__ as torch_version

    print(f"Python {platform.python_version()}, torch {torch_version} on {platform.machine()}, {os.cpu_count()} cores")
    with tempfile.TemporaryDirectory() as folder:
        script = Path(folder, "encoder.py")
        script.write_text(SCRIPT)
        cost(script, 4, 64, is_traced=True)  # fills the caches of bytecode and files
        large = [(cost(script, 24, 1024, True), cost(script, 24, 1024, False)) for _ in range(ROUNDS)]
        deep = [(cost(script, 240, 64, True), cost(script, 24, 64, True)) for _ in range(ROUNDS)]
    median = statistics.median
    start = median(alone.seconds for _, alone in large)
    rows = [
        (
            "seconds that a trace of BERT-large's shape adds",
            median(traced.seconds - alone.seconds for traced, alone in large),
            3,
            f"{median(traced.seconds / alone.seconds for traced, alone in large):.2f} times the script's {start:.1f} s",
        ),
        (
            "MiB that it adds to the script's process",
            median(traced.mib - alone.mib for traced, alone in large),
            100,
            f"{median(traced.mib / alone.mib for traced, alone in large):.2f} times its {large[0][1].mib:.0f} MiB",
        ),
        (
            "240 layers / 24 layers",
            median(ten.own_seconds / one.own_seconds for ten, one in deep),
            12,
            f"{median(ten.own_seconds for ten, _ in deep):.2f} / {median(one.own_seconds for _, one in deep):.2f} s",
        ),
    ]
    for name, figure, limit, detail in rows:
        print(f"{name:49}{figure:7.2f}  {'within' if figure <= limit else 'OVER':6} {limit:<5} {detail}")
    return any(figure > limit for _, figure, limit, _ in rows)


if __name__ == "__main__":
    sys.exit(main())
