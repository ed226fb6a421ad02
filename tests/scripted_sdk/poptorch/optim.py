"""Optimizers that only remember their arguments. torch's own take seconds to import."""


class SGD:
    def __init__(self, params, **defaults):
        groups = list(params)
        groups = groups if isinstance(groups[0], dict) else [{"params": groups}]
        self.param_groups, self.defaults = [{**defaults, **group} for group in groups], defaults


class AdamW(SGD):
    pass
