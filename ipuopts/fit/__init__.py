"""A lower bound on each IPU's memory, from a model's parameters and a config. Only `skeleton` needs torch."""
