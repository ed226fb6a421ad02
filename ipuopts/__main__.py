from ipuopts.cli import run

run()
