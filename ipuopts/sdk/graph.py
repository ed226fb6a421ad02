"""The graph that PopTorch would capture from one micro batch, as plain data.

For `torch.nn.Linear(4, 2)` in a block on IPU 1, a `Trace` has the ops `t` and `addmm`. Both have `ipu == 1`, `addmm`
has the parameters `bias` and `weight`, and its output is a `Value` of shape `(micro batch, 2)`.
"""

from __future__ import annotations

import math
from typing import Any, Literal, Mapping, NamedTuple

from ipuopts.diagnostics import Diagnostic, Origin, Severity
from ipuopts.fixes import Fix
from ipuopts.sdk.aten import LOSSES

Kind = Literal["input", "parameter", "buffer", "constant", "activation"]

CHECKPOINT = "poptorch.recomputation_checkpoint"
OVERLAP_INPUT = "poptorch.set_overlap_for_input"
OVERLAP_OUTPUT = "poptorch.set_overlap_for_output"

# The types that an IPU takes. PopTorch narrows the two of 64 bits.
BYTES_ON_IPU = {
    "bool": 1,
    "uint8": 1,
    "int8": 1,
    "int16": 2,
    "int32": 4,
    "int64": 4,
    "float16": 2,
    "float32": 4,
    "float64": 4,
}


class Value(NamedTuple):
    """A tensor at one moment. An op that writes in place gives a new value with the same storage."""

    id: int
    shape: tuple[int, ...]
    dtype: str  # torch's name without the prefix, such as "float16". On an IPU it never has 64 bits.
    kind: Kind  # a constant depends on no input, no floating-point weight and no random number
    name: str | None  # of a parameter, buffer or input
    requires_grad: bool
    storage: int  # the id of the value whose memory this one shares; its own, unless it is a view

    @property
    def elements(self) -> int:
        return math.prod(self.shape)

    @property
    def bytes(self) -> int:
        """The size on an IPU. A type that an IPU lacks counts as one byte, so that a sum stays a lower bound."""
        return self.elements * BYTES_ON_IPU.get(self.dtype, 1)

    @property
    def is_variable(self) -> bool:
        """Whether PopART holds it as a weight. Parameters and buffers of other than floats become constants."""
        return self.kind in ("parameter", "buffer") and "float" in self.dtype

    @property
    def is_constant(self) -> bool:
        """Whether PopTorch knows it before the model runs, and so computes what it can from it on the CPU."""
        return self.kind not in ("input", "activation") and not self.is_variable


class Block(NamedTuple):
    """One opening of a block, with what the execution strategy makes of it."""

    position: int  # in the order of opening; 0 is for the ops before the model's first block
    name: str | None  # the user's id, or PopTorch's automatic one; None at position 0
    stage: int  # PopTorch's stage id, or -1 under a phased strategy
    phase: int  # -1 unless the strategy is phased
    ipu: int
    place: Origin  # the line that made the block


class Site(NamedTuple):
    """Where in a model something happens."""

    place: Origin  # the nearest line of the user's code
    module: str = ""  # the path of the innermost module that is running; empty for the model itself
    library: str = ""  # the line of an installed package that the user's line has led to, if it has

    @property
    def details(self) -> tuple[str, ...]:
        """The user's line may call a whole library, so a finding says the rest as well."""
        within = [text for text in (self.module and f"the module {self.module}", self.library) if text]
        return (f"in {', at '.join(within)}",) if within else ()

    def finding(
        self, rule: str, severity: Severity, message: str, fix: Fix | str = "", key: str | None = None
    ) -> Diagnostic:
        """Return a finding at the user's line."""
        return Diagnostic.at(self.place, rule, severity, message, key, fix).replace(details=self.details)


class Op(NamedTuple):
    """One operation of the forward pass."""

    name: str  # ATen's without the overload, such as "addmm", or another library's, such as "poptorch.identity_loss"
    function: str  # the torch call that it is part of, such as "linear"
    module: str  # the path of the innermost module that was running; empty for the model itself
    block: Block | None  # None after a `with Block` has closed
    inputs: tuple[Value, ...]
    outputs: tuple[Value, ...]
    parameters: tuple[str, ...]  # the names of those that it reads, directly or through views
    arguments: Mapping[str, Any]  # those that were given, by name, with a `Value` for a tensor and text for a type
    writes: bool  # whether it changes a tensor in place
    place: Origin  # the line of the user's code that led to it
    library: str = ""  # as in `Site`
    overload: str = ""  # such as "Tensor" or "out"; empty for the default

    @property
    def site(self) -> Site:
        return Site(self.place, self.module, self.library)

    @property
    def plain_name(self) -> str:
        """The name without the underscore of an in-place form, which PopTorch turns into the plain op."""
        return self.name if self.name.endswith("__") else self.name.rstrip("_")

    @property
    def ipu(self) -> int | None:
        return None if self.block is None else self.block.ipu

    @property
    def is_placed(self) -> bool:
        """Whether it becomes an op on an IPU. PopTorch folds constants, and turns some marks into attributes."""
        is_attribute = self.name.startswith("poptorch.set_")
        return not is_attribute and any(value.kind == "activation" for value in self.outputs)


class Stage(NamedTuple):
    """A run of blocks on one IPU, which PopTorch counts as one stage of a pipeline."""

    ipu: int
    blocks: tuple[Block, ...]
    ops: tuple[Op, ...]

    @property
    def parameters(self) -> tuple[str, ...]:
        """The names of the parameters that the stage reads, in order of first use."""
        return tuple(dict.fromkeys(name for op in self.ops for name in op.parameters))


class Trace(NamedTuple):
    """All that one forward pass showed."""

    ops: tuple[Op, ...]  # in order of execution, without those whose results nothing uses
    blocks: tuple[Block, ...]  # in order of opening; position 0 is there only if it holds an op, or is alone
    inputs: tuple[Value, ...]
    outputs: tuple[Value, ...]
    weights: tuple[Value, ...]  # every parameter and buffer, read or not; tied ones once, under their first name
    modules: tuple[str, ...]  # the paths of the modules that were called, in order of first call
    faults: tuple[Diagnostic, ...]  # what PopTorch refuses while forward runs, and the trace could step over
    unused: tuple[Op, ...] = ()  # the other ops. PopTorch drops them, but only after torch has checked them.

    @property
    def every_op(self) -> tuple[Op, ...]:
        return self.ops + self.unused

    @property
    def stages(self) -> list[Stage]:
        """The stages in order of execution. An op outside any block counts for the stage before it."""
        runs: list[tuple[list[Block], list[Op]]] = []
        ops_at: dict[int, list[Op]] = {}
        in_phases: dict[tuple[int, int], tuple[list[Block], list[Op]]] = {}
        for block in self.blocks:
            run = in_phases.get((block.phase, block.ipu))  # a phase runs once, however often forward enters it
            if run is None:
                if not runs or runs[-1][0][0].ipu != block.ipu:
                    runs.append(([], []))
                run = runs[-1]
            if block.phase >= 0:
                in_phases[block.phase, block.ipu] = run
            run[0].append(block)
            ops_at[block.position] = run[1]
        current = runs[0][1]
        for op in self.ops:
            if op.block is not None:
                current = ops_at.get(op.block.position, current)
            current.append(op)
        return [Stage(blocks[0].ipu, tuple(blocks), tuple(ops)) for blocks, ops in runs]

    @property
    def stage_ipus(self) -> list[int]:
        """The IPU of each stage, such as `[0, 1, 2, 3, 0]`."""
        return [stage.ipu for stage in self.stages]

    @property
    def checkpoints(self) -> list[Value]:
        """The results of `recomputationCheckpoint`."""
        return [op.outputs[0] for op in self.named(CHECKPOINT)]

    @property
    def losses(self) -> list[Op]:
        """The ops that PopTorch takes for losses."""
        return [op for op in self.ops if op.name in LOSSES and op.is_placed]

    def named(self, *names: str) -> list[Op]:
        """Return the ops that have one of these names."""
        return [op for op in self.ops if op.name in names]
