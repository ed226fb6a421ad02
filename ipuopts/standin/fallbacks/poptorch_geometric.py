"""Graphcore's PopTorch Geometric is pure Python, and runs on the stand-in as it is. This says where to get it."""

raise ModuleNotFoundError(
    "No module named 'poptorch_geometric'. It needs no SDK: install its wheel with --no-deps, or copy the folder "
    "poptorch_geometric/python of github.com/graphcore/poptorch under that name; then install "
    "pyg-nightly==2.4.0.dev20230613, which it is written for",
    name="poptorch_geometric",
)
