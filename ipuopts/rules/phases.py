"""Phases and overlapped IO"""

from __future__ import annotations

from ipuopts.diagnostics import ERROR, WARNING
from ipuopts.fixes import advice, set_key
from ipuopts.rules.job import PHASES, Job
from ipuopts.rules.rule import Finding, Findings, rule
from ipuopts.sdk.popart_keys import ENUMS
from ipuopts.sdk.settings import ALL, EVERY_N, SUM
from ipuopts.wording import shown

_BY_PHASES = ENUMS["VirtualGraphMode"].index("ExecutionPhases")


@rule(
    "phased-needs-phases",
    ERROR,
    source="poptorch:python/options.py:1006",
    firm=True,
    bad="execution: serial_phased",
    good="execution_phases: [encoder, decoder]",
)
def _phases_missing(job: Job) -> Findings:
    """PopTorch never works out phases by itself, so the config must list them. Options.toDict() leaves them out: to
    convert such a dict, pass execution_phases to from_options."""
    if job.phased and not job.poptorch["phases"] and ("execution" in job.given or "execution_phases" in job.given):
        message = f"execution: {job.config.execution} needs execution_phases"
        yield Finding(message, "execution", fix=advice("list each phase's blocks in execution_phases"))


@rule(
    "block-in-two-stages",
    ERROR,
    source="poptorch:python/options.py:892",
    firm=True,
    bad="execution_stages: [[a, b], [b]]",
    good="execution_stages: [[a], [b]]",
)
def _block_twice(job: Job) -> Findings:
    """A block belongs to one stage."""
    if job.phased or job.poptorch["stages"]:
        stages = (
            [stage for phase in job.poptorch["phases"] for stage in phase] if job.phased else job.poptorch["stages"]
        )
        blocks = sorted(block for names, _ in stages for block in names)
        for block in dict.fromkeys(block for block, following in zip(blocks, blocks[1:]) if block == following):
            key = "execution_phases" if job.phased else "execution_stages"
            yield Finding(f"the block {shown(block)} is listed twice", key, fix=advice("keep it in one stage"))


@rule(
    "parallel-phase-parity",
    ERROR,
    source="poptorch:popart_compiler/source/Compiler.cpp:1273",
    bad="execution: parallel_phased, execution_phases: [{blocks: a, ipu: 1}, {blocks: b, ipu: 0}]",
    good="execution_phases: [{blocks: a, ipu: 0}, {blocks: b, ipu: 1}]",
)
def _parity(job: Job) -> Findings:
    """In parallel phased execution, even phases run on even IPUs and odd phases on odd ones."""
    yield from _parity_of_blocks(job)
    if job.phased and not job.poptorch.get("serial_phases_execution"):
        for number, phase in enumerate(job.poptorch["phases"]):
            for ipu in [ipu for _, ipu in phase if ipu is not None and ipu % 2 != number % 2]:
                parity = "odd" if number % 2 else "even"
                message = f"phase {number} needs an {parity} IPU, not IPU {ipu}"
                yield Finding(message, "execution_phases", "execution", fix=set_key("execution", "serial_phased"))


def _parity_of_blocks(job: Job) -> Findings:
    """Where the strategy names no IPU for a block, the block names its own."""
    if job.traced and job.phased and not job.poptorch.get("serial_phases_execution"):
        placed = {name for phase in job.poptorch["phases"] for names, ipu in phase for name in names if ipu is not None}
        for block in job.trace.blocks:
            if block.name is not None and block.name not in placed and block.ipu % 2 != block.phase % 2:
                needed = "odd" if block.phase % 2 else "even"
                message = (
                    f"block {block.name!r} is in phase {block.phase}, which needs an {needed} IPU, not {block.ipu}"
                )
                yield Finding(message, place=block.place)


@rule(
    "liveness-needs-serial",
    ERROR,
    source="poptorch:python/options.py:1091",
    firm=True,
    bad="execution: parallel_phased, execution_phases: [a, b], tensors_liveness: off_chip_after_each_phase",
    good="execution: serial_phased",
)
def _liveness(job: Job) -> Findings:
    """Parallel phases can send tensors off chip only after the forward pass."""
    if job.phased and not job.poptorch.get("serial_phases_execution") and job.poptorch.get("tensors_liveness", 0) > 1:
        message = f"tensors_liveness: {job.config.tensors_liveness} needs serial phases"
        fixes = [set_key("execution", "serial_phased"), set_key("tensors_liveness", "off_chip_after_fwd")]
        yield Finding(message, "tensors_liveness", "execution", fix=fixes)


@rule(
    "single-phase",
    WARNING,
    source="popart:willow/src/ir.cpp:716",
    bad="execution: serial_phased, execution_phases: [all]",
    good="separate_backward_phase: true",
)
def _single_phase(job: Job) -> Findings:
    """PopART turns phased execution off unless there are at least two phases."""
    if job.phases == 1:
        key = job.key(PHASES) if PHASES in job.popart else "execution_phases"
        fix = job.drop(key) if PHASES in job.popart else set_key("separate_backward_phase", True)
        yield Finding("there is only 1 phase, so phased execution is turned off", key, fix=fix)


@rule(
    "phases-without-phased-mode",
    ERROR,
    source="popart:willow/src/ir.cpp:693",
    bad="popart.executionPhaseSettings.phases: 4",
    good="popart.virtualGraphMode: ExecutionPhases",
)
def _phases_mode(job: Job) -> Findings:
    """Several execution phases need the virtual graph mode ExecutionPhases, which a phased strategy selects."""
    if job.phases > 1 and job.popart.get("virtualGraphMode", _BY_PHASES if job.phased else None) != _BY_PHASES:
        key = job.key("virtualGraphMode" if job.phased else PHASES)
        yield Finding(f"{job.phases} execution phases need virtualGraphMode: ExecutionPhases", key, fix=job.drop(key))


@rule(
    "overlap-needs-non-pipelined",
    ERROR,
    source="poptorch:popart_compiler/source/Compiler.cpp:1767",
    bad="overlap_io: true, num_io_tiles: 32, execution: pipelined",
    good="execution: sharded",
)
def _overlap_strategy(job: Job) -> Findings:
    """Overlapped IO is refused under the pipelined strategy, even on one IPU."""
    if job.pipelined and (job.fact("overlap_io") if job.io_tiles else job.overlap):
        yield Finding(
            "overlapped IO does not work with pipelined execution",
            "execution",
            "overlap_io",
            fix=set_key("execution", "sharded"),
        )


@rule(
    "overlap-needs-io-tiles",
    ERROR,
    source="poptorch:popart_compiler/source/Compiler.cpp:1773",
    bad="overlap_io: true, execution: sharded",
    good="num_io_tiles: 32",
)
def _overlap_tiles(job: Job) -> Findings:
    """Overlapped IO runs on IO tiles."""
    if job.overlap and not job.io_tiles:
        yield Finding(
            "overlapped IO needs IO tiles, and there are none",
            "num_io_tiles",
            "overlap_io",
            fix=set_key("num_io_tiles", 32),
        )


@rule(
    "overlap-output-mode",
    ERROR,
    source="poptorch:popart_compiler/source/Compiler.cpp:1777",
    bad="overlap_io: true, num_io_tiles: 32, output_mode: final",
    good="output_mode: sum",
)
def _overlap_output(job: Job) -> Findings:
    """Overlapped IO returns all outputs or their sum. PopTorch's default for training, final, fails."""
    if job.overlap and job.output_mode not in (ALL, SUM):
        output_mode = "every_n" if job.output_mode == EVERY_N else "final"
        message = f"overlapped IO needs output_mode all or sum, not {output_mode}"
        yield Finding(
            message, "output_mode", "overlap_io", fix=[set_key("output_mode", "sum"), set_key("output_mode", "all")]
        )


@rule(
    "overlap-flags-forced-off",
    ERROR,
    source="popart:willow/src/ir.cpp:749",
    bad="overlap_io: true, num_io_tiles: 32, popart.virtualGraphMode: Off",
    good="popart.virtualGraphMode: null",
)
def _overlap_flags(job: Job) -> Findings:
    """Overlapped IO needs host copy ops, explicit main loops and virtual graphs, which PopTorch turns on itself."""
    for flag in ("useHostCopyOps", "enableExplicitMainLoops", "virtualGraphMode"):
        if job.overlap and not job.popart.get(flag, True):
            yield Finding(
                f"overlapped IO needs {flag}, which the config turns off",
                job.key(flag),
                "overlap_io",
                fix=job.drop(job.key(flag)),
            )


@rule(
    "too-few-phases",
    ERROR,
    source="popart:willow/src/transforms/streamingmemory.cpp:185",
    on=PHASES,
    bad="execution: serial_phased, execution_phases: [a, b, c], popart.executionPhaseSettings.phases: 2",
    good="popart.executionPhaseSettings.phases: null",
)
def _too_few_phases(job: Job) -> Findings:
    """PopTorch counts the phases itself. A raw key can replace that count, and must then not be lower."""
    if job.phased and job.poptorch["phases"] and 1 < job.phases <= job.last_phase:
        message = f"{PHASES} is {job.phases}, but execution_phases needs {job.last_phase + 1}"
        yield Finding(message, job.key(PHASES), "execution_phases", fix=job.drop(job.key(PHASES)))
