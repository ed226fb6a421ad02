"""IPU chips and systems."""

from __future__ import annotations

MOST_IPUS_PER_PROCESS = 64
RELEASES = ("3.1", "3.2", "3.3", "3.4")

# By offline target version. Mk1's bytes are from a secondary source; the C600's are presumed to be Mk2's.
TILES = {1: 1216, 2: 1472, 21: 1472}
BYTES_PER_TILE = {1: 262_144, 2: 638_976, 21: 638_976}

# System: IPU count (a server holds any number of C600 cards) and chip version.
SYSTEMS: dict[str, tuple[int | None, int]] = {
    **{f"pod{ipus}": (ipus, 2) for ipus in (4, 8, 16, 32, 64, 128, 256)},
    "c600": (None, 21),
}


def rounded_up(ipus: int) -> int:
    """Return the power of two that PopTorch reserves for this many IPUs."""
    return 1 << (ipus - 1).bit_length() if ipus > 1 else 1


def fewest_processes(replicas: int, ipus_per_replica: int) -> int:
    """Return 1 if one process will do or none would, and else the fewest that each hold a power of two of replicas."""
    if replicas * ipus_per_replica <= MOST_IPUS_PER_PROCESS or ipus_per_replica > MOST_IPUS_PER_PROCESS:
        return 1
    return replicas // min(replicas & -replicas, MOST_IPUS_PER_PROCESS // rounded_up(ipus_per_replica))
