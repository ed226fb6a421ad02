"""A lower bound on each IPU's memory, for the rule `cannot-fit` and for `ipuopts fit`. It reads only plain data.

The rule stops a job, so a term counts only where PopART's source proves it.
"""
