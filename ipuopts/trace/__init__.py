"""Trace one micro batch through a model on torch's meta device, and judge what PopTorch would capture."""
