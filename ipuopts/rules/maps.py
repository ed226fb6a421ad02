"""String maps and patterns"""

from __future__ import annotations

from typing import Any, Iterator, Mapping

from ipuopts.diagnostics import ERROR, INFERENCE, NOTE, TRAIN, WARNING, Severity
from ipuopts.fixes import advice, rename_key, set_key
from ipuopts.options.maps import OWN_OPTION
from ipuopts.rules.job import Job
from ipuopts.rules.rule import BY_HAND, Finding, Findings, rule
from ipuopts.sdk import vocabulary
from ipuopts.sdk.settings import DEFAULT_PROPORTION
from ipuopts.wording import edits, listed, shown, suggestion

_STRING_MAPS = ("engineOptions", "convolutionOptions", "matmulOptions", "lstmOptions", "gclOptions", "reportOptions")


def _entries(job: Job, setting: str) -> Iterator[tuple[str, str, Any]]:
    """Yield the config key, the name and the value of each entry of a map."""
    for entry, value in job.popart.get(setting, {}).items():
        key = (
            job.plan.entries_written.get(f"{setting}.{entry}")
            or f"{OWN_OPTION.get(setting, 'popart.' + setting)}.{entry}"
        )
        yield key, str(entry), value


@rule(
    "map-value-bool",
    ERROR,
    source="poptorch:python/poptorch.cpp:257",
    form=BY_HAND,
    bad="_Popart.set('matmulOptions', {'enableFastReduce': True})",
    good="_Popart.set('matmulOptions', {'enableFastReduce': 'true'})",
)
def _map_value_bool(job: Job) -> Findings:
    """A Python bool in a map becomes "1" or "0", and PopLibs takes only "true" and "false". Poplar's engine is
    closed source, so there it is a warning."""
    if not job.has_untyped_values:
        return
    for setting in _STRING_MAPS:
        for key, entry, value in _entries(job, setting):
            if isinstance(value, bool) and setting != "convolutionOptions":
                message = f'{entry}: {value} reaches {setting} as "{int(value)}", not "{shown(value)}"'
                severity: Severity = ERROR if setting in ("matmulOptions", "lstmOptions") else WARNING
                yield Finding(message, key, fix=advice(f'pass the string "{shown(value)}"'), severity=severity)


@rule(
    "engine-option-unknown",
    WARNING,
    on="engineOptions",
    bad="engine_options.opt.useAutoLoader: true",
    good="engine_options.opt.useAutoLoader: null, engine_options.opt.useAutoloader: true",
)
def _engine(job: Job) -> Findings:
    """No full list of Poplar's engine options is public. One that is close to a known option gets a warning, and
    any other a note."""
    for key, entry, value in _entries(job, "engineOptions"):
        choices = vocabulary.ENGINE_VALUES.get(entry)
        if entry not in vocabulary.ENGINE:
            near = [name for name in vocabulary.ENGINE if edits(entry.lower(), name.lower(), 3) <= 3]
            message = f"{shown(entry)} is not an engine option that Graphcore's public code uses"
            if near:
                yield Finding(f"{message}; did you mean {near[0]}?", key, fix=rename_key(entry, near[0]))
            else:
                yield Finding(message, key, fix=advice("check its spelling in Poplar's documentation"), severity=NOTE)
        elif choices and value not in choices and not isinstance(value, bool):
            yield Finding(
                f"{entry} is known to take {listed(choices, 'or')}, not {shown(value)}",
                key,
                fix=set_key(key, choices[-1]),
            )


@rule(
    "conv-option-ignored",
    WARNING,
    source="popart:willow/src/op/convbase.cpp:102",
    on="convolutionOptions",
    bad="convolution_options.enableFastReduce: true",
    good="convolution_options.enableFastReduce: null, half_partial: true",
)
def _convolution_ignored(job: Job) -> Findings:
    """PopART passes on three convolution options, and drops any other in silence, even one that PopLibs knows."""
    for key, entry, _ in _entries(job, "convolutionOptions"):
        if entry not in vocabulary.CONVOLUTION:
            message = f"PopART drops {shown(entry)}: it passes on only {listed(vocabulary.CONVOLUTION)}"
            yield Finding(message, key, fix=job.drop(key))
        elif entry == "availableMemoryProportion" and job.poptorch["available_memory_proportion"]:
            message = "this convolution option is ignored on each IPU that has an available_memory_proportion"
            yield Finding(message, key, "available_memory_proportion", fix=job.drop(key))


@rule(
    "conv-dithering-string",
    ERROR,
    source="popart:willow/src/op/convbase.cpp:126",
    on="convolutionOptions",
    form=BY_HAND,
    bad="_Popart.set('convolutionOptions', {'enableConvDithering': 'true'})",
    good="Training.setConvolutionDithering(True)",
)
def _dithering(job: Job) -> Findings:
    """PopART parses this one key as an integer. A config's true or false is converted for you."""
    value = job.popart["convolutionOptions"].get("enableConvDithering")
    if isinstance(value, str) and not value.strip().lstrip("+-")[:1].isdecimal():
        message = f"enableConvDithering is parsed as an integer, so {shown(value)} fails"
        yield Finding(message, "convolution_options.enableConvDithering", fix=advice("pass a bool"))


def _as_number(value: Any) -> float:
    try:
        return float(value)
    except (TypeError, ValueError, OverflowError):
        return float("nan")


@rule(
    "conv-memory-proportion-range",
    ERROR,
    source="popart:willow/src/op/convbase.cpp:171",
    on="convolutionOptions",
    bad="convolution_options.availableMemoryProportion: 30",
    good="convolution_options.availableMemoryProportion: 0.3",
)
def _convolution_share(job: Job) -> Findings:
    """A proportion is a share of a tile's memory, above 0 and at most 1: write 30% as 0.3."""
    value = job.popart["convolutionOptions"].get("availableMemoryProportion")
    proportions = job.poptorch["available_memory_proportion"]
    is_overridden = job.layout.key is not None and all(ipu in proportions for ipu in job.layout.path)
    if value is not None and not 0 < _as_number(value) <= 1 and not is_overridden:
        key = "convolution_options.availableMemoryProportion"
        yield Finding(
            f"{key} must be above 0 and at most 1, not {shown(value)}", key, fix=set_key(key, DEFAULT_PROPORTION)
        )


def _poplibs(job: Job, setting: str, known: Mapping[str, tuple[str, ...] | str]) -> Findings:
    for key, entry, value in _entries(job, setting):
        takes = known.get(entry)
        if takes is None:
            yield Finding(f"{setting} has no option {shown(entry)}{suggestion(entry, known)}", key, fix=job.drop(key))
        elif isinstance(value, bool) or _overwriter(job, setting, entry):
            continue
        elif isinstance(takes, tuple) and value not in takes:
            yield Finding(f"{entry} must be {listed(takes, 'or')}, not {shown(value)}", key, fix=set_key(key, takes[0]))
        elif (takes == "proportion" and not _as_number(value) >= 0) or (
            takes == "integer" and not str(value).isdecimal()
        ):
            yield Finding(f"{entry} must be a {takes} from 0 up, not {shown(value)}", key, fix=job.drop(key))


def _overwriter(job: Job, setting: str, entry: str) -> str | None:
    """Return the key whose value PopART writes over an entry of the matmul options."""
    if setting != "matmulOptions":
        return None
    if entry == "partialsType":
        return "half_partial"
    if entry == "fullyConnectedPass" and job.popart_or_default("enableFullyConnectedPass"):
        return "popart.enableFullyConnectedPass"
    if entry == "availableMemoryProportion" and job.poptorch["available_memory_proportion"]:
        return "available_memory_proportion"
    return None


@rule(
    "matmul-option-invalid",
    ERROR,
    source="poplibs:lib/poplin/MatMul.cpp:121",
    on="matmulOptions",
    bad="matmul_options.enableFastReduse: true",
    good="matmul_options.enableFastReduse: null, matmul_options.enableFastReduce: true",
)
def _matmul(job: Job) -> Findings:
    """PopLibs refuses an unknown key or value when it plans the first matmul. Its values are case-sensitive."""
    return _poplibs(job, "matmulOptions", vocabulary.MATMUL)


@rule(
    "matmul-option-overwritten",
    WARNING,
    source="popart:willow/src/popx/op/matmulx.cpp:55",
    on="matmulOptions",
    bad="matmul_options.partialsType: half",
    good="matmul_options.partialsType: null, half_partial: true",
)
def _matmul_overwritten(job: Job) -> Findings:
    """PopART sets three matmul options itself, whatever the map says: partialsType, fullyConnectedPass and, on an IPU
    that has a memory proportion, availableMemoryProportion."""
    for key, entry, _ in _entries(job, "matmulOptions"):
        other = _overwriter(job, "matmulOptions", entry)
        if other:
            yield Finding(
                f"PopART overwrites the matmul option {entry}; {other} decides it", key, other, fix=job.drop(key)
            )


@rule(
    "lstm-option-invalid",
    ERROR,
    source="poplibs:lib/popnn/Lstm.cpp:283",
    on="lstmOptions",
    bad="popart.lstmOptions.numShards: many",
    good="popart.lstmOptions.numShards: 4",
)
def _lstm(job: Job) -> Findings:
    """PopLibs refuses an unknown key or value when it builds an LSTM. A GRU gets the same map and takes fewer keys."""
    yield from _poplibs(job, "lstmOptions", vocabulary.LSTM)
    if job.popart["lstmOptions"].get("recomputationMode") == "full":
        key = "popart.lstmOptions.recomputationMode"
        yield Finding(
            "PopART reports that full recomputation does not work for LSTMs",
            key,
            fix=set_key(key, "cellAndTanh"),
            severity=WARNING,
        )


@rule(
    "gcl-option-invalid",
    ERROR,
    source="popart:willow/src/popx/irlowering.cpp:301",
    on="gclOptions",
    bad="popart.gclOptions.method: broadcast",
    good="popart.gclOptions.method: null, popart.gclOptions.maxBytesPerTile: 4096",
)
def _gcl(job: Job) -> Findings:
    """PopART knows two options of GCL, the library that replicas communicate through. It refuses any other, even
    with one replica."""
    for key, entry, _ in _entries(job, "gclOptions"):
        if entry not in vocabulary.GCL:
            yield Finding(f"gclOptions takes {listed(vocabulary.GCL)}, not {shown(entry)}", key, fix=job.drop(key))


@rule(
    "patterns-ignored-in-inference",
    NOTE,
    source="poptorch:popart_compiler/source/Compiler.cpp:773",
    mode=INFERENCE,
    on="patterns",
    bad="mode: inference, patterns.TiedGather: true",
    good="patterns.TiedGather: null",
)
def _patterns_inference(job: Job) -> Findings:
    """PopTorch gives an inference session the default patterns, whatever was set."""
    if job.popart["patterns"] and not job.serves_both_modes:
        yield Finding("patterns are ignored in inference", "patterns", fix=job.drop("patterns"))


@rule(
    "pattern-invalid",
    ERROR,
    source="popart:willow/src/patterns/patterns.cpp:514",
    on="patterns",
    bad="patterns.MatMulOp: false",
    good="patterns.MatMulOp: true",
)
def _patterns(job: Job) -> Findings:
    """A mandatory pattern cannot be turned off, and the level stops at 3. An unknown name fails too, unless a
    custom op library registers it, so that is a warning."""
    if job.popart.get("patterns_level", 0) > 3:
        yield Finding(
            f"the patterns level must be from 0 to 3, not {job.popart['patterns_level']}",
            "patterns_level",
            fix=set_key("patterns_level", "default"),
        )
    for key, name, enabled in _entries(job, "patterns"):
        if name in vocabulary.MANDATORY_PATTERNS:
            if not enabled:
                yield Finding(f"the pattern {name} is mandatory, so it cannot be turned off", key, fix=job.drop(key))
        elif name not in vocabulary.OPTIONAL_PATTERNS:
            hint = suggestion(name, vocabulary.MANDATORY_PATTERNS + vocabulary.OPTIONAL_PATTERNS)
            message = f"PopART has no pattern {shown(name)}, unless a custom op library registers it{hint}"
            # Only advice, since dropping a library's own pattern would change the training in silence.
            fix = advice(f"correct or remove {key}; if a library registers it, add pattern-invalid to ignore")
            yield Finding(message, key, fix=fix, severity=WARNING)


@rule(
    "pattern-level-zero",
    ERROR,
    source="popart:willow/src/patterns/patterns.cpp:550",
    mode=TRAIN,
    on="patterns",
    bad="patterns_level: no_patterns",
    good="patterns_level: minimal",
)
def _pattern_level(job: Job) -> Findings:
    """Training needs the mandatory patterns, which level 0 leaves off."""
    if job.popart.get("patterns_level") == 0 and not all(
        map(job.popart["patterns"].get, vocabulary.MANDATORY_PATTERNS)
    ):
        yield Finding(
            "training needs the mandatory patterns, and level 0 has none",
            "patterns_level",
            fix=set_key("patterns_level", "minimal"),
        )


@rule(
    "patterns-without-level",
    ERROR,
    source="poptorch:poptorch/source/SessionOptionsParser.cpp:76",
    on="patterns",
    form=BY_HAND,
    bad="_Popart.set('patterns', {'TiedGather': True})",
    good="_Popart.setPatterns({'TiedGather': True})",
)
def _no_level(job: Job) -> Findings:
    """Patterns are read together with their level, which setPatterns writes."""
    if "patterns_level" not in job.popart:
        yield Finding("patterns is set without patterns_level", "patterns", fix=advice("call _Popart.setPatterns"))
