"""Memory proportions and IO tiles"""

from __future__ import annotations

from ipuopts.diagnostics import ERROR, NOTE, WARNING
from ipuopts.fixes import advice, set_key
from ipuopts.rules.job import Job
from ipuopts.rules.rule import Finding, Findings, rule
from ipuopts.sdk.hardware import TILES
from ipuopts.sdk.settings import DEFAULT_PROPORTION, is_io_tile_count
from ipuopts.wording import counted, listed, shown

_SHARES = "available_memory_proportion"


@rule(
    "memory-proportion-key",
    ERROR,
    source="poptorch:python/options.py:1447",
    bad="available_memory_proportion: {first: 0.2}",
    good="available_memory_proportion: {IPU0: 0.2}",
)
def _proportion_key(job: Job) -> Findings:
    """Memory proportions are keyed by IPU0, IPU1 and so on, counted within a replica."""
    for ipu in job.poptorch[_SHARES]:
        if not isinstance(ipu, int) or ipu < 0:
            yield Finding(
                f"there is no IPU {shown(ipu)} to give a memory proportion", _SHARES, fix=advice("count IPUs from IPU0")
            )


@rule(
    "memory-proportion-range",
    ERROR,
    source="popart:willow/src/builder.cpp:1782",
    bad="available_memory_proportion: 20",
    good="available_memory_proportion: 0.2",
)
def _proportion_range(job: Job) -> Findings:
    """A proportion is above 0 and at most 1. The setter does not check; the first matmul on that IPU does."""
    if not job.has_untyped_values:
        return
    for ipu, share in job.poptorch[_SHARES].items():
        is_unused = job.layout.key is not None and ipu not in job.layout.path
        if not isinstance(share, (int, float)) or not (0 < share <= 1 or is_unused):
            message = f"the memory proportion of IPU {ipu} must be above 0 and at most 1, not {shown(share)}"
            yield Finding(message, _SHARES, fix=set_key(_SHARES, DEFAULT_PROPORTION))


@rule(
    "memory-proportion-unused-ipu",
    WARNING,
    source="poptorch:popart_compiler/source/Compiler.cpp:124",
    bad="ipus_per_replica: 1, available_memory_proportion: [0.1, 0.2]",
    good="available_memory_proportion: 0.1",
)
def _proportion_unused(job: Job) -> Findings:
    """IPUs are counted within one replica. A proportion for any other is ignored."""
    shares = job.poptorch[_SHARES]
    if shares and job.knows_layout():
        unused = [ipu for ipu in shares if isinstance(ipu, int) and ipu >= job.layout.ipus]
        if unused:
            ipus = counted(job.layout.ipus, "IPU")
            message = f"a replica has {ipus}, so there is no IPU {listed(unused[:8], 'or')} to take a memory proportion"
            kept = [shares.get(ipu, DEFAULT_PROPORTION) for ipu in range(job.layout.ipus)]
            yield Finding(message, _SHARES, job.layout.key, fix=set_key(_SHARES, kept))


@rule(
    "memory-proportion-missing-ipu",
    WARNING,
    source="poptorch:popart_compiler/source/Compiler.cpp:126",
    bad="ipus_per_replica: 4, execution: sharded, available_memory_proportion: [0.1, 0.2]",
    good="available_memory_proportion: [0.1, 0.2, 0.2, 0.2]",
)
def _proportion_missing(job: Job) -> Findings:
    """An IPU without a proportion keeps the default of 0.6. That is legal; a short list is likely a slip, and a
    map that names some IPUs is only noted."""
    shares = job.poptorch[_SHARES]
    if shares and job.knows_layout():
        missing = sorted({ipu for ipu in job.layout.path if ipu not in shares})
        if missing:
            without = f"IPU {missing[0]} has" if len(missing) == 1 else f"IPUs {listed(missing[:8])} have"
            message = f"{without} no memory proportion, so the default of {DEFAULT_PROPORTION} applies there"
            fix = set_key(_SHARES, [shares.get(ipu, DEFAULT_PROPORTION) for ipu in range(job.layout.ipus)])
            yield Finding(
                message,
                _SHARES,
                job.layout.key,
                fix=fix,
                severity=WARNING if isinstance(job.given.get(_SHARES), tuple) else NOTE,
            )


@rule(
    "io-tiles-range",
    ERROR,
    source="poptorch:python/options.py:616",
    firm=True,
    bad="num_io_tiles: 16",
    good="num_io_tiles: 32",
)
def _io_tiles(job: Job) -> Findings:
    """PopTorch's numIOTiles takes an even number from 32 to 192. With num_io_tiles: 0, it is not called."""
    tiles = job.poptorch.get("numIOTiles")
    if tiles is not None and not is_io_tile_count(tiles):
        message = f"num_io_tiles must be 0 or an even number from 32 to 192, not {tiles}"
        yield Finding(message, "num_io_tiles", fix=set_key("num_io_tiles", min(192, max(32, tiles + tiles % 2))))


@rule(
    "io-tiles-raw-range",
    ERROR,
    source="popart:willow/src/popx/irlowering.cpp:2930",
    bad="sdk: 3.3, popart.numIOTiles: 256",
    good="sdk: 3.4",
)
def _raw_io_tiles(job: Job) -> Findings:
    """PopART takes an even number of IO tiles from 32 up to one less than the chip has. Up to SDK 3.3 it also
    stops at 192. The small IPU Model has 4 tiles, and so takes none."""
    if job.io_tiles and job.ipu_model and job.ipu_model_variable() == "POPTORCH_SMALL_IPU_MODEL":
        key = job.key("numIOTiles")
        yield Finding(f"the small IPU Model has 4 tiles, too few for {job.io_tiles} IO tiles", key, fix=set_key(key, 0))
    tiles = job.popart.get("numIOTiles")
    if tiles:
        most = TILES.get(job.poptorch.get("ipu_version", 2), TILES[2]) - 2
        if tiles > 192 and (job.context.installed_sdk or job.fact("sdk") or "3.4") < "3.4":
            most = 192
        if tiles % 2 or not 32 <= tiles <= most:
            message = f"numIOTiles must be an even number from 32 to {most}, not {tiles}"
            fix = set_key("popart.numIOTiles", min(most, max(32, tiles + tiles % 2)))
            yield Finding(message, "popart.numIOTiles", "sdk" if most == 192 else None, fix=fix)
