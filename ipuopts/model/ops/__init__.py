"""PopTorch's blocks and ops, without the SDK. They need torch.

    with Block(ipu_id=1):
        hidden = recomputationCheckpoint(layer(hidden))

While a model is traced they leave their marks in the trace. While the stand-in computes a model they do
what they do on an IPU, and at other times what PopTorch's do on the host.
"""

from ipuopts.model.ops.annotations import (
    MatMulSerializationMode,
    NameScope,
    OverlapMode,
    identity_loss,
    ipu_print_tensor,
    nop,
    recomputationCheckpoint,
    serializedMatMul,
    set_available_memory,
    set_overlap_for_input,
    set_overlap_for_output,
)
from ipuopts.model.ops.blocks import BeginBlock, Block, BlockFunction, removeBlocks
from ipuopts.model.ops.control import CPU, cond, for_loop
from ipuopts.model.ops.errors import Error
from ipuopts.model.ops.kernels import ctc_beam_search_decoder, custom_op, dynamic_slice, dynamic_update, fps, nearest
from ipuopts.model.ops.multiconv import MultiConv, MultiConvPlanType
from ipuopts.model.ops.recording import isRunningOnIpu
from ipuopts.model.ops.structure import ICustomArgParser, registerCustomArgParser

__all__ = [
    "CPU",
    "BeginBlock",
    "Block",
    "BlockFunction",
    "Error",
    "ICustomArgParser",
    "MatMulSerializationMode",
    "MultiConv",
    "MultiConvPlanType",
    "NameScope",
    "OverlapMode",
    "cond",
    "ctc_beam_search_decoder",
    "custom_op",
    "dynamic_slice",
    "dynamic_update",
    "for_loop",
    "fps",
    "identity_loss",
    "ipu_print_tensor",
    "isRunningOnIpu",
    "nearest",
    "nop",
    "recomputationCheckpoint",
    "registerCustomArgParser",
    "removeBlocks",
    "serializedMatMul",
    "set_available_memory",
    "set_overlap_for_input",
    "set_overlap_for_output",
]
