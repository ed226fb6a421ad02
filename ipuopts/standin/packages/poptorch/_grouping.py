"""Parameters of which each group of replicas has its own value. The host holds them with a row for each group."""

from __future__ import annotations

import contextlib
from typing import Any, Collection, Iterator, Mapping, Tuple

from torch import nn

from ipuopts.model.ops.errors import refusal
from ipuopts.offline import CommGroupType, Options
from ipuopts.standin import session
from ipuopts.standin.steps import group_of_each_replica

Grouping = Tuple[CommGroupType, int, object]  # the arrangement, the replicas in each group, and the retrieval mode


class Groupable:
    """A parameter, as an executor gives it."""

    def __init__(self, groupings: dict[str, Grouping], name: str, parameter: nn.Parameter) -> None:
        self._groupings, self._name, self._parameter = groupings, name, parameter

    def replicaGrouping(self, comm_group_type: CommGroupType, shards: int, variable_retrieval_mode: object) -> None:
        self._groupings[self._name] = comm_group_type, shards, variable_retrieval_mode

    def __getattr__(self, name: str) -> Any:
        return getattr(self._parameter, name)


def rows_of(model: Any, groupings: Mapping[str, Grouping], options: Options) -> dict[str, list[int]]:
    """Return the row of each grouped parameter that each replica sees."""
    replicas, rows = options.replication_factor * options.Distributed.numProcesses, {}
    for name, parameter in model.named_parameters() if groupings else ():
        if name not in groupings:
            continue
        arrangement, size, _ = groupings[name]
        has_size = arrangement in (CommGroupType.Consecutive, CommGroupType.Orthogonal)
        if has_size and (size < 1 or replicas % size):
            raise _refused(f"{replicas} replicas cannot be split into groups of {size} for {name}")
        rows[name] = group_of_each_replica(arrangement, size, replicas)
        groups = max(rows[name]) + 1
        if parameter.dim() == 0 or groups not in (1, len(parameter)):
            raise _refused(f"{name} has the shape {list(parameter.shape)}, and needs a row for each of {groups} groups")
    return rows


def _refused(message: str) -> Exception:
    return session.current().refuse(refusal("replica-grouping-invalid", message))


@contextlib.contextmanager
def one_row_each(model: Any, names: Collection[str]) -> Iterator[None]:
    """Show `forward` what one replica has of these parameters."""
    places = [(model.get_submodule(name.rpartition(".")[0])._parameters, name.rpartition(".")[2]) for name in names]
    wholes = [table[key] for table, key in places]
    for (table, key), whole in zip(places, wholes):
        table[key] = nn.Parameter(whole.detach()[0], whole.requires_grad)
    try:
        yield
    finally:
        for (table, key), whole in zip(places, wholes):
            table[key] = whole
