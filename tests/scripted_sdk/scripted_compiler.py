"""PopTorch's executor, as far as a caller can see it. The config's `compiled_model_name` picks what it does.

Each compile is recorded under calls/ in the working folder, and as a line of the file $SCRIPTED_LOG.
The error texts are those that the SDK is known to raise.
"""

import json
import os
import runpy
import signal
import sys
import time
from pathlib import Path

FAILURES = {
    "tile": (
        "popart_exception",
        "Out of memory on tile 7: 876476 bytes used but tiles only have 638976 bytes of memory",
    ),
    "stream": (
        "poplar_stream_memory_allocation_error",
        "Out of memory. Single stream of length 149766584 in bufferIndex 1",
    ),
    "op": ("poptorch_cpp_error", "Unsupported ops found in compiled model: [aten::nan_to_num, aten::histc]"),
    "unknown": ("popart_internal_exception", "never seen <before> & \x1b[31mred\n::error::second line"),
    **{
        f"long-{tile}": (
            "popart_exception",
            "a variable\n" * 90 + f"Out of memory on tile {tile}: 700000 bytes used but tiles only have 638976 bytes",
        )
        for tile in (1, 2)
    },
}


class Error(Exception):
    """As in the SDK, it is no RuntimeError."""


def sdk_error(kind, message):
    if message.count("\n") > 80:
        Path("poptorch_error.log").write_text(message)
        message = "See poptorch_error.log for details"
    location = "  [0] popart::Session::prepareDevice: Poplar compilation\n  [1] Compiler::compileAndPrepareDevice"
    error = Error(f"In poptorch/source/File.cpp:76: '{kind}': {message}\nError raised in:\n{location}")
    error.type, error.message, error.location = kind, message, location
    return error


def BeginBlock(layer_to_call, user_id=None, ipu_id=None):
    return layer_to_call


def ipuHardwareIsAvailable(num_ipus=1):
    return False


def trainingModel(model, options=None, optimizer=None):
    return Executor(model, options, optimizer)


def inferenceModel(model, options=None):
    if options.Training.gradient_accumulation != 1:
        raise sdk_error("poptorch_py_error", "You must set gradientAccumulation to 1 or leave it as its default value")
    return Executor(model, options, None)


class Executor:
    def __init__(self, model, options, optimizer):
        self.model, self.settings, self.optimizer = model, options.toDict(), optimizer

    def compile(self, *args, **kwargs):
        settings = self.settings
        script = settings.get("model_name", "plain")
        self._record(script, args, kwargs)
        groups = settings["replication_factor"] // settings["input_group_size"]
        parts = settings["device_iterations"] * settings["gradient_accumulation"] * groups
        self.model(*[_first_part(arg, parts) for arg in args], **{k: _first_part(v, parts) for k, v in kwargs.items()})
        print("Graph compilation:  84%|########  | 84/100 [00:01<00:00]", end="\r", file=sys.stderr)
        if script == "segfault":
            os.kill(os.getpid(), signal.SIGSEGV)
        if os.path.exists("limits.py"):
            self._hold_to_limits()
        if script in FAILURES:
            error = sdk_error(*FAILURES[script])
            if script.startswith("long"):
                _wait_for_both_messages(script)
            raise error
        if settings.get("enableEngineCaching"):
            Path(settings["cachePath"]).mkdir(parents=True, exist_ok=True)
            Path(settings["cachePath"], f"{os.getpid()}-{id(self)}.popef").touch()
            if settings["num_distributed_processes"] > 1:
                Path(settings["cachePath"], "model.lock").write_text("0")

    def __call__(self, *args, **kwargs):
        self.attachToDevice()

    def attachToDevice(self):
        print("ATTACHED")

    def _hold_to_limits(self):
        """limits.py has `overshoot(settings, mode)`, which gives the full IPU and its overshoot, or None."""
        full = runpy.run_path("limits.py")["overshoot"](self.settings, "train" if self.optimizer else "inference")
        if full:
            figures = f"{int(638976 * (1 + full[1]))} bytes used but tiles only have 638976 bytes of memory"
            raise sdk_error("popart_exception", f"Out of memory on tile {full[0] * 1472 + 3}: {figures}")

    def _record(self, script, args, kwargs):
        call = {
            "pid": os.getpid(),
            "options": self.settings,
            "environment": sorted(os.environ),
            "optimizer": self.optimizer and [type(self.optimizer).__name__, self.optimizer.defaults],
            "training": self.model.training,
            "args": [list(arg.shape) for arg in args],
            "kwargs": {name: list(arg.shape) for name, arg in kwargs.items()},
        }
        with open(os.environ.get("SCRIPTED_LOG", os.devnull), "a") as log:
            print(json.dumps(call, default=str), file=log)
        Path("calls").mkdir(exist_ok=True)
        Path("calls", f"{script}.{'train' if self.optimizer else 'inference'}").write_text(
            json.dumps(call, default=str)
        )


def _first_part(tensor, parts):
    assert len(tensor) % parts == 0, "the first dimension is not a multiple of the micro batches in a step"
    return tensor[: len(tensor) // parts]


def _wait_for_both_messages(script):
    """Make sure that one of two parallel compiles writes over the other's poptorch_error.log."""
    Path(f"{script}.written").touch()
    while len(list(Path().glob("long-*.written"))) < 2:
        time.sleep(0.01)
