"""The rules that need a model. They read a `Trace`, which is plain data, so they import no torch."""

from ipuopts.rules.traced import (  # noqa: F401  (importing a topic registers its rules)
    agreement,
    blocks,
    control,
    forms,
    inputs,
    layers,
    losses,
    memory,
    ops,
    overlap,
    routes,
    scripts,
    weights,
)
