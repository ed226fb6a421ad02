"""Compile configs for an offline target, each in its own process. Only `worker` and `inputs` import torch."""
