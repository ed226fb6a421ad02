"""The faults of a forward pass that reaches for the host: for a value, for a CPU tensor, or for another device."""

from __future__ import annotations

import torch

from ipuopts.trace.recorder import Recorder

_READERS = {
    "__bool__": "a Python condition",
    "__format__": "formatting a number",
    "__index__": "a Python count or index",
    "tensor": "torch.tensor of a list, unlike torch.stack,",
    "__getitem__": "a slice or an index",
    "__setitem__": "a slice or an index",
}
_INSTEAD = {
    "__bool__": "compute both ways and choose with torch.where; leave out a mere check if poptorch.isRunningOnIpu()",
    "__getitem__": "index with a tensor of one dimension, as in x[i[None]][0], or use poptorch.dynamic_slice",
    "tensor": "use torch.stack",
}


def guessed_value(recorder: Recorder, function: str, tensor: torch.Tensor) -> bool | int | float:
    """Note that a call needs the value of a tensor on the IPU, and return one that forward is likely to go on with."""
    if not recorder.is_inside_op:
        reader = _READERS.get(function, f"{function.strip('_')}()")
        message = f"{reader} needs the value of a tensor that is on the IPU, and the graph is built before there is one"
        recorder.guess("value-read-on-host", message, _INSTEAD.get(function, "keep it a tensor, or return it"))
    if tensor.dtype == torch.bool:  # checks ask whether all is well, or whether anything is amiss
        maker = recorder.maker_of(recorder.value_of(tensor))
        return maker is not None and "all" in maker.name.split("_")
    return 1.0 if tensor.is_floating_point() else 1


def note_printing(recorder: Recorder) -> None:
    message = "printing or formatting a tensor needs its values, and the graph is built before there are any"
    recorder.fault("value-read-on-host", message, "print its shape, or pass it through poptorch.ipu_print_tensor")


def note_move_to_cpu(recorder: Recorder) -> None:
    message = "a tensor is moved from the IPU to the CPU inside forward"
    is_cast = recorder.function == "type"
    fix = "cast with a dtype, as in .to(torch.long)" if is_cast else "return it, and move it after the call"
    recorder.fault("move-to-cpu-in-forward", message, fix)


def note_host_tensor(recorder: Recorder, tensor: torch.Tensor) -> None:
    """Note that the running call mixes a CPU tensor with tensors on the IPU."""
    function = "indexing" if recorder.function in ("__getitem__", "__setitem__") else recorder.function.strip("_")
    message = f"{function} is given tensors on the IPU together with a CPU tensor of shape {list(tensor.shape)}"
    if isinstance(tensor, torch.nn.Parameter):
        fix = "make its layer an attribute of the model; a list of layers must be an nn.ModuleList"
    else:
        fix = "register it as a buffer, or move it with .to(x.device)"
    recorder.fault("cpu-tensor-in-graph", message, fix)


def note_moved_weight(recorder: Recorder) -> None:
    message = "a CPU tensor that requires a gradient is moved to the IPU inside forward"
    recorder.fault("cpu-tensor-in-graph", message, "make its layer an attribute of the model, or detach it")


def note_cuda(recorder: Recorder) -> None:
    message = "forward puts a tensor on a CUDA device, and the SDK's torch has none"
    recorder.fault("device-not-ipu", message, "use the device of an input, as in .to(x.device)")
