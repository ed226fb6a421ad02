"""The tensors inside nested arguments and results, as PopTorch finds them."""

from __future__ import annotations

import abc
import copy
import sys
from typing import Any, Callable, Iterable, Iterator

import torch


class ICustomArgParser(abc.ABC):
    """Takes the tensors out of an object of the user's own type, and builds such an object from other tensors."""

    @abc.abstractmethod
    def yieldTensors(self, struct: Any) -> Iterable[torch.Tensor]:
        """Yield the object's tensors, always in the same order."""

    @abc.abstractmethod
    def reconstruct(self, original_structure: Any, tensor_iterator: Iterator[torch.Tensor]) -> Any:
        """Return an object like the original, with the iterator's tensors in that order."""


_PARSERS: dict[type, ICustomArgParser] = {}


def registerCustomArgParser(arg_data_type: type, arg_parser: ICustomArgParser | None) -> None:
    """Have objects of a type, and of its subclasses, taken apart by a parser. None removes the type's parser."""
    if arg_parser is None:
        _PARSERS.pop(arg_data_type, None)
    elif isinstance(arg_parser, ICustomArgParser):
        _PARSERS[arg_data_type] = arg_parser
    else:
        raise TypeError(f"arg_parser must be an ICustomArgParser, not {type(arg_parser).__name__}")


def tensors_in(value: object) -> list[torch.Tensor]:
    """Return the tensors in any nesting of tuples, lists, dicts and types with a parser."""
    if isinstance(value, torch.Tensor):
        return [value]
    parser = _parser_of(value)
    if parser is not None:
        return list(parser.yieldTensors(value))
    if isinstance(value, dict):
        value = list(value.values())
    if isinstance(value, (tuple, list)):
        return [tensor for item in value for tensor in tensors_in(item)]
    return []


def map_tensors(value: Any, function: Callable[[torch.Tensor], Any]) -> Any:
    """Return the same nesting, with each tensor replaced by what the function makes of it."""
    if isinstance(value, torch.Tensor):
        return function(value)
    parser = _parser_of(value)
    if parser is not None:
        return parser.reconstruct(value, iter([function(tensor) for tensor in parser.yieldTensors(value)]))
    if isinstance(value, dict):
        twin = copy.copy(value)  # a subclass, such as a Hugging Face output, may take other arguments than dict does
        for key, item in value.items():
            twin[key] = map_tensors(item, function)
        return twin
    if isinstance(value, (tuple, list)):
        items = [map_tensors(item, function) for item in value]
        return type(value)(*items) if hasattr(value, "_fields") else type(value)(items)
    return value


def _parser_of(value: object) -> ICustomArgParser | None:
    ours = next((_PARSERS[kind] for kind in type(value).__mro__ if kind in _PARSERS), None)
    # With the SDK installed, a script registers its parsers there, and `prepare_model`'s hooks must honour them.
    # Not by name, since the stand-in would make an exception for each argument of each op.
    of_poptorch = getattr(sys.modules.get("poptorch._utils"), "__dict__", {}).get("getCustomParser")
    return ours or (of_poptorch(value) if of_poptorch else None)
