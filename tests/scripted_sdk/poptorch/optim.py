"""Optimizers that only remember their arguments. torch's own take seconds to import."""


class SGD:
    def __init__(self, params, **defaults):
        self.param_groups, self.defaults = list(params), defaults


class AdamW(SGD):
    pass
