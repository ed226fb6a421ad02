"""Blocks and ops. They are the trace's own, which `check_model` uses too."""

import torch

from ipuopts.model.ops import *  # noqa: F403
from ipuopts.standin.lacking import module_getattr

# Graphcore's applications call these native ops directly. The scopes only name things in a profile.
vars(torch.ops.poptorch).update(
    push_name_scope=lambda name: None,
    pop_name_scope=lambda: None,
    internal_cast=lambda tensor, name: tensor.half() if name == "FLOAT16" else tensor.float(),
)

__getattr__ = module_getattr("poptorch.ops")
