"""`python -m ipuopts`."""

from ipuopts.cli import run

run()
