"""Stands in for `popdist`. It reports the launch that PopRun's variables describe, or else a single instance."""

from __future__ import annotations

import os
from typing import Any, Callable, Collection

from ipuopts.config.launch import Launch, poprun_launch
from ipuopts.standin import collectives
from ipuopts.standin.lacking import module_getattr


def _launch() -> Launch:
    return poprun_launch() or Launch()


def init() -> None:
    """The instances meet at their first exchange."""


def synchronize() -> None:
    """Wait for the other instances."""
    collectives.gather(None)


def isPopdistEnvSet() -> bool:
    """Say whether the environment is that of an instance under PopRun."""
    return poprun_launch() is not None


def getNumInstances() -> int:
    """Return how many processes share the replicas."""
    return _launch().processes


def getInstanceIndex() -> int:
    """Return this process's rank."""
    return _launch().rank


def getLocalInstanceIndex() -> int:
    """Return this process's rank on its host."""
    return int(os.environ.get("POPDIST_LOCAL_INSTANCE_INDEX", 0))


def getNumTotalReplicas() -> int:
    """Return the replicas of all instances."""
    return _launch().replicas or 1


def getNumLocalReplicas() -> int:
    """Return this instance's share of the replicas."""
    return getNumTotalReplicas() // getNumInstances()


def getReplicaIndexOffset() -> int:
    """Return the index of this instance's first replica."""
    return getInstanceIndex() * getNumLocalReplicas()


def getNumIpusPerReplica() -> int:
    """Return the IPUs that PopRun gives each replica."""
    return _launch().ipus_per_replica or 1


def execute_on_instances(instances: Collection[int], function: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    """Call the function if this instance is one of those named."""
    return function(*args, **kwargs) if getInstanceIndex() in instances else None


__getattr__ = module_getattr("popdist")
