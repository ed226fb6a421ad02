"""The lower half of the tracer: the ATen ops that torch's functions end in."""

from __future__ import annotations

import contextlib
import functools
from typing import Any, ContextManager, Sequence

import torch
from torch.utils._python_dispatch import TorchDispatchMode

from ipuopts.model.ops.recording import active_recorder
from ipuopts.model.ops.structure import map_tensors, tensors_in
from ipuopts.sdk.aten import LIKE_ANOTHER
from ipuopts.trace import host
from ipuopts.trace.functions import FunctionTracer
from ipuopts.trace.meta import guessed_results, has_dynamic_shape, meta_results, name_of
from ipuopts.trace.mixing import type_for_op
from ipuopts.trace.recorder import Recorder

_READ_HOST_TENSORS = ("_to_copy", "_pack_padded_sequence")
# Torch 2.0 hides most indexing from the upper half, so these come with no call around them.
_PARTS_OF_INDEXING = {"index": "__getitem__", "_local_scalar_dense": "__getitem__", "fill_": "__setitem__"}
_DECOMPOSING = torch._C.DispatchKey.CompositeImplicitAutograd


class DispatchTracer(TorchDispatchMode):
    """`overwritten` holds each CPU tensor that an op changed, with its contents from before."""

    def __init__(self, recorder: Recorder, functions: FunctionTracer) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self._recorder, self._functions = recorder, functions
        self.overwritten: dict[int, tuple[torch.Tensor, torch.Tensor]] = {}

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # or torch imports its compiler, for seconds, only to turn it off

    def __torch_dispatch__(self, func: Any, types: Any, args: Sequence[Any] = (), kwargs: Any = None) -> Any:
        if active_recorder() is not self._recorder:
            return func(*args, **kwargs or {})
        with torch._C.DisableTorchFunction():  # or an op with no call around it would count as a call
            return self._dispatch(func, args, kwargs or {})

    def _dispatch(self, func: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        recorder = self._recorder
        name, arguments = name_of(func), _by_name(func, args, kwargs)
        tensors = tensors_in(arguments)
        on_host = [tensor for tensor in tensors if not tensor.is_meta]
        target = torch.device(kwargs["device"]).type if kwargs.get("device") else None
        if len(on_host) == len(tensors) and target != "meta":
            return self._run_on_host(func, args, kwargs, on_host)

        if _decomposes(func):  # which torch has done by now, but for inference mode
            with self:
                return func._op_dk(_DECOMPOSING, *args, **kwargs)
        if not recorder.function and name in _PARTS_OF_INDEXING:
            with self._functions.running(_PARTS_OF_INDEXING[name], on_host):
                return self._dispatch(func, args, kwargs)
        if name == "_local_scalar_dense":
            return host.guessed_value(recorder, recorder.function, args[0])
        if name == "equal":
            return False  # whatever the values, as PopTorch's shape function does
        if (name == "_to_copy" and target == "cpu") or (name == "copy_" and not args[0].is_meta):
            host.note_move_to_cpu(recorder)
            if name == "copy_":
                return args[0]
            kwargs = {**kwargs, "device": torch.device("meta")}
        elif on_host:
            self._check_host_tensors(name, on_host)
            if name not in _READ_HOST_TENSORS:
                args, kwargs = map_tensors((tuple(args), kwargs), lambda tensor: tensor.to("meta"))
        if recorder.is_inside_op:
            return self._on_ipu(meta_results(func, args, kwargs), func, arguments)
        return self._run_and_record(func, args, kwargs, arguments)

    def _run_and_record(self, func: Any, args: Sequence[Any], kwargs: Any, arguments: dict[str, Any]) -> Any:
        recorder, name = self._recorder, name_of(func)
        written = _written(func, arguments)
        is_view = name == "_unsafe_view" or (not written and any(one.alias_info for one in func._schema.arguments))
        viewed = args[0] if is_view else None
        if name == "alias" and recorder.function and not self._functions.gives_alias:
            name = "view"  # a newer torch's short cut for a view that changes nothing
        if name in LIKE_ANOTHER:
            arguments = {key: value for key, value in arguments.items() if key != "self"}
        result = None
        try:
            with self._mode_for(name, viewed):
                result = self._on_ipu(self._results(func, args, kwargs, arguments), func, arguments)
            return result
        finally:  # the rules can often say why an op raised
            results = [tensor for tensor in tensors_in(result) if tensor.is_meta]
            is_random = torch.Tag.nondeterministic_seeded in func.tags
            overload = func._schema.overload_name
            recorder.record(name, arguments, results, viewed, written, overload=overload, is_random=is_random)

    def _results(self, func: Any, args: Sequence[Any], kwargs: Any, arguments: dict[str, Any]) -> Any:
        recorder, name = self._recorder, name_of(func)
        if has_dynamic_shape(name, arguments):
            what = "indexing by a mask" if recorder.function == "__getitem__" else recorder.function or name
            message = f"{what} gives a tensor whose shape depends on the data, and an IPU needs fixed shapes"
            recorder.guess("dynamic-output-shape", message, "keep the shape, and mask with torch.where")
            return guessed_results(func, args, kwargs)
        if dtype := type_for_op(recorder, name, arguments):
            index = arguments.get("index")
            args = map_tensors(tuple(args), lambda tensor: tensor if tensor is index else tensor.to(dtype))
        try:
            return meta_results(func, args, kwargs)
        except NotImplementedError as error:
            function = (recorder.function or name).strip("_")
            message = f"torch {torch.__version__} cannot run {function} without data ({func.name()})"
            raise NotImplementedError(message) from error

    def _on_ipu(self, result: Any, func: Any, arguments: dict[str, Any]) -> Any:
        """Every new tensor on an IPU is contiguous, even a view, and has at most 32 bits."""
        if name_of(func).endswith("_") and func._schema.is_mutable and isinstance(result, torch.Tensor):
            return arguments["self"] if arguments["self"].is_meta else result
        written = _written(func, arguments)

        def placed(tensor: torch.Tensor) -> torch.Tensor:
            if not tensor.is_meta or any(tensor is changed for changed in written):
                return tensor
            is_right = tensor.is_contiguous() and self._recorder.ipu_type(tensor.dtype) == tensor.dtype
            return tensor if is_right else self._recorder.twin_of(tensor)

        return map_tensors(result, placed)

    def _mode_for(self, name: str, viewed: torch.Tensor | None) -> ContextManager[object]:
        """In inference mode PopTorch makes each view an inference tensor, which torch refuses if its base is none."""
        if not torch.is_inference_mode_enabled() or viewed is None or viewed.is_inference() or name == "_unsafe_view":
            return contextlib.nullcontext()
        if name != "detach":
            message = "under torch.inference_mode, PopTorch cannot take a view of a weight or an input"
            self._recorder.fault("inference-mode-in-forward", message, "use torch.no_grad")
        return torch.inference_mode(False)

    def _run_on_host(self, func: Any, args: Sequence[Any], kwargs: Any, read: list[torch.Tensor]) -> Any:
        for tensor in _written(func, _by_name(func, args, kwargs)):
            if id(tensor) not in self.overwritten:
                self.overwritten[id(tensor)] = tensor, tensor.clone()
        result = func(*args, **kwargs)
        users = self._functions.host_tensors
        if any(id(tensor) in users for tensor in read):  # as `linear` transposes its weight
            users.update({id(tensor): tensor for tensor in tensors_in(result)})
        return result

    def _check_host_tensors(self, name: str, on_host: list[torch.Tensor]) -> None:
        """Only the user's own count, since torch makes some itself as it decomposes a call."""
        recorder, users = self._recorder, self._functions.host_tensors
        if recorder.is_inside_op or name in LIKE_ANOTHER or not any(id(tensor) in users for tensor in on_host):
            return
        if name not in ("copy_", *_READ_HOST_TENSORS):
            given = list(users.values())
            host.note_host_tensor(recorder, next((tensor for tensor in given if tensor.dim()), given[0]))
        elif any(tensor.requires_grad for tensor in on_host):
            host.note_moved_weight(recorder)


def _by_name(func: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> dict[str, Any]:
    return {**{parameter.name: value for parameter, value in zip(func._schema.arguments, args)}, **kwargs}


def _written(func: Any, arguments: dict[str, Any]) -> list[torch.Tensor]:
    return tensors_in([arguments.get(name) for name in _written_parameters(func)])


@functools.lru_cache(maxsize=None)
def _written_parameters(func: Any) -> list[str]:
    return [one.name for one in func._schema.arguments if one.alias_info and one.alias_info.is_write]


@functools.lru_cache(maxsize=None)
def _decomposes(func: Any) -> bool:
    name = func.name()
    return torch._C._dispatch_has_kernel(name) and torch._C._dispatch_has_kernel_for_dispatch_key(name, _DECOMPOSING)
