"""Stands in for the helper with which Graphcore's applications build their custom ops, where it is not installed."""

from ipuopts.standin.lacking import module_getattr
from ipuopts.standin.libraries import build_nothing

load_lib = load_lib_all = build_nothing

__getattr__ = module_getattr("examples_utils")
