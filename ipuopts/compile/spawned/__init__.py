"""What comes first on the path of a Python process that a script starts under `ipuopts compile`."""
