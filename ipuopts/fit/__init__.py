"""A lower bound on each IPU's memory, from a model and a config, and better splits. Only `following` needs torch."""
