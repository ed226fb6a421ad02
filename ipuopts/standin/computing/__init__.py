"""Compute with torch what a compiled model would on an IPU.

A step (`executable`) is a loop over micro batches (`micro_batches`). Each runs the model's own Python, on the modules
as they were at the compile (`frozen`). Where torch refuses a type that PopTorch takes, `dtypes` steps in.
"""
