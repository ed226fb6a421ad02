"""The rules that need a model. They read a `Trace`, which is plain data, so they import no torch."""

from ipuopts.checker.rules.traced import blocks, control, inputs, losses, ops, overlap, script, weights  # noqa: F401
from ipuopts.checker.rules.traced.rule import TRACE_CHECKS

__all__ = ["TRACE_CHECKS"]
