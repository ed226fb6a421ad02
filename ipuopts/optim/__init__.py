"""PopTorch's five optimizers, computed with torch: for the host, and for the weights of the stand-in's executors."""

from ipuopts.optim.classes import LAMB, SGD, Adam, AdamW, Optimizer, RMSprop, VariableAttributes
from ipuopts.optim.updater import Updater
from ipuopts.optim.values import OptimizerValues, refuse_replacement, values_of

__all__ = [
    "LAMB",
    "SGD",
    "Adam",
    "AdamW",
    "Optimizer",
    "OptimizerValues",
    "RMSprop",
    "Updater",
    "VariableAttributes",
    "refuse_replacement",
    "values_of",
]
