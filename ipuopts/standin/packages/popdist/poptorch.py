"""Stands in for `popdist.poptorch`."""

from __future__ import annotations

from typing import Any, NoReturn

import poptorch

import popdist
from ipuopts.offline.groups import DistributedOptions
from ipuopts.offline.store import refusal
from ipuopts.standin.lacking import module_getattr


def _refuse(setter: str) -> NoReturn:
    message = f"Cannot call `{setter}` with popdist.poptorch.Options: PopRun decides that"
    raise refusal(RuntimeError, message, "popdist-owns-replication")


class _LaunchedOptions(DistributedOptions):
    def disable(self) -> NoReturn:
        _refuse("Distributed.disable")

    def setEnvVarNames(self, *args: Any, **kwargs: Any) -> NoReturn:
        _refuse("Distributed.setEnvVarNames")

    def configureProcessId(self, *args: Any, **kwargs: Any) -> NoReturn:
        _refuse("Distributed.configureProcessId")


class Options(poptorch.Options):  # type: ignore[misc]
    """Options whose replicas and processes are the launcher's."""

    def __init__(self, ipus_per_replica: int | None = None) -> None:
        super().__init__()
        super().replicationFactor(popdist.getNumLocalReplicas())
        self.Distributed.configureProcessId(popdist.getInstanceIndex(), popdist.getNumInstances())
        object.__setattr__(self.Distributed, "__class__", _LaunchedOptions)

    def replicationFactor(self, replication_factor: int) -> NoReturn:
        _refuse("replicationFactor")

    def useIpuId(self, ipu_id: int) -> NoReturn:
        _refuse("useIpuId")


__getattr__ = module_getattr("popdist.poptorch")
