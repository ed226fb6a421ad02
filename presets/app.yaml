# What each application in github.com/graphcore/examples (commit 3cc8f81f) fixes in code, whatever its arguments.
# The values are Graphcore's, and were not re-run.

# vision/cnns/pytorch
cnns:
  tuning: reference
