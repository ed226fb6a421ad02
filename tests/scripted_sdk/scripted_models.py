"""Model functions for the tests of `ipuopts compile`. Most never import torch, which keeps them quick."""

import json
import os
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path


def build(config):
    import torch

    class Model(torch.nn.Linear):
        def forward(self, x, labels=None):
            y = super().forward(x)
            return y if labels is None else (y, torch.nn.functional.cross_entropy(y, labels))

    print("printed by the model")
    os.write(1, b"printed by a C library\n")
    os.environ["POPTORCH_IPU_MODEL"] = "1"
    rows = config.extra.get("rows", config.micro_batch_size)
    x, labels = torch.zeros(rows, 3), torch.zeros(rows, dtype=torch.long)
    return Model(3, 2).train(config.mode != "train"), ((x, labels) if config.mode == "train" else {"x": x})


def returns_one_thing(config):
    return "model"


def _start_descendants(name):
    """Start a child, and a grandchild in a session of its own, then say which processes and files there are."""
    sleep = [sys.executable, "-c", "import time; time.sleep(600)"]
    child = subprocess.Popen(sleep)
    start = f"import subprocess as s; print(s.Popen({sleep!r}, start_new_session=True, stdout=s.DEVNULL).pid)"
    daemon = int(subprocess.check_output([sys.executable, "-c", start]))
    Path("partial").write_text(
        json.dumps({"pids": [os.getpid(), os.getppid(), child.pid, daemon], "file": tempfile.mkstemp()[1]})
    )
    os.rename("partial", f"{name}.started")


def act(action):
    """Called at the import of the model function, before there is any need for torch."""
    _start_descendants(action)
    if action == "hang":
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
        print("Graph compilation:  84%|########  | 84/100 [00:01<00:00]", end="\r", file=sys.stderr)
        time.sleep(600)
    print("last words")
    if action == "exit":
        os._exit(0)
    os.kill(os.getpid(), signal.SIGKILL)
