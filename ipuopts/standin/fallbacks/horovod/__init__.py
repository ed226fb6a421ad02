"""Stands in for Horovod where it is not installed."""

from ipuopts.standin.lacking import module_getattr

__getattr__ = module_getattr("horovod")
