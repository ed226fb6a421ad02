"""String maps and patterns"""

from __future__ import annotations

from typing import Any, Iterator, Mapping

from ipuopts.diagnostics import ERROR, INFERENCE, NOTE, TRAIN, WARNING, Severity
from ipuopts.fixes import advice, rename_key, set_key
from ipuopts.options.maps import OWN_OPTION
from ipuopts.rules.effective import EffectiveSettings
from ipuopts.rules.rule import BY_HAND, Finding, Findings, rule
from ipuopts.sdk import vocabulary
from ipuopts.sdk.settings import DEFAULT_PROPORTION
from ipuopts.wording import edits, listed, shown, suggestion

_STRING_MAPS = ("engineOptions", "convolutionOptions", "matmulOptions", "lstmOptions", "gclOptions", "reportOptions")


def _entries(settings: EffectiveSettings, setting: str) -> Iterator[tuple[str, str, Any]]:
    """Yield the config key, the name and the value of each entry of a map."""
    for entry, value in settings.popart.get(setting, {}).items():
        key = (
            settings.plan.entries_written.get(f"{setting}.{entry}")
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
def _map_value_bool(settings: EffectiveSettings) -> Findings:
    """A Python bool in a map becomes "1" or "0", and PopLibs takes only "true" and "false". Poplar's engine is
    closed source, so there it is a warning."""
    if not settings.has_untyped_values:
        return
    for setting in _STRING_MAPS:
        for key, entry, value in _entries(settings, setting):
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
def _engine(settings: EffectiveSettings) -> Findings:
    """No full list of Poplar's engine options is public. One that is close to a known option gets a warning, and
    any other a note."""
    for key, entry, value in _entries(settings, "engineOptions"):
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
def _convolution_ignored(settings: EffectiveSettings) -> Findings:
    """PopART passes on three convolution options, and drops any other in silence, even one that PopLibs knows."""
    for key, entry, _ in _entries(settings, "convolutionOptions"):
        if entry not in vocabulary.CONVOLUTION:
            message = f"PopART drops {shown(entry)}: it passes on only {listed(vocabulary.CONVOLUTION)}"
            yield Finding(message, key, fix=settings.drop(key))
        elif entry == "availableMemoryProportion" and settings.poptorch["available_memory_proportion"]:
            message = "this convolution option is ignored on each IPU that has an available_memory_proportion"
            yield Finding(message, key, "available_memory_proportion", fix=settings.drop(key))


@rule(
    "conv-dithering-string",
    ERROR,
    source="popart:willow/src/op/convbase.cpp:126",
    on="convolutionOptions",
    form=BY_HAND,
    bad="_Popart.set('convolutionOptions', {'enableConvDithering': 'true'})",
    good="Training.setConvolutionDithering(True)",
)
def _dithering(settings: EffectiveSettings) -> Findings:
    """PopART parses this one key as an integer. A config's true or false is converted for you."""
    value = settings.popart["convolutionOptions"].get("enableConvDithering")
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
def _convolution_share(settings: EffectiveSettings) -> Findings:
    """A proportion is a share of a tile's memory, above 0 and at most 1: write 30% as 0.3."""
    value = settings.popart["convolutionOptions"].get("availableMemoryProportion")
    proportions = settings.poptorch["available_memory_proportion"]
    is_overridden = settings.layout.key is not None and all(ipu in proportions for ipu in settings.layout.path)
    if value is not None and not 0 < _as_number(value) <= 1 and not is_overridden:
        key = "convolution_options.availableMemoryProportion"
        yield Finding(
            f"{key} must be above 0 and at most 1, not {shown(value)}", key, fix=set_key(key, DEFAULT_PROPORTION)
        )


def _poplibs(settings: EffectiveSettings, setting: str, known: Mapping[str, tuple[str, ...] | str]) -> Findings:
    for key, entry, value in _entries(settings, setting):
        takes = known.get(entry)
        if takes is None:
            yield Finding(
                f"{setting} has no option {shown(entry)}{suggestion(entry, known)}", key, fix=settings.drop(key)
            )
        elif isinstance(value, bool) or _overwriter(settings, setting, entry):
            continue
        elif isinstance(takes, tuple) and value not in takes:
            yield Finding(f"{entry} must be {listed(takes, 'or')}, not {shown(value)}", key, fix=set_key(key, takes[0]))
        elif (takes == "proportion" and not _as_number(value) >= 0) or (
            takes == "integer" and not str(value).isdecimal()
        ):
            yield Finding(f"{entry} must be a {takes} from 0 up, not {shown(value)}", key, fix=settings.drop(key))


def _overwriter(settings: EffectiveSettings, setting: str, entry: str) -> str | None:
    """Return the key whose value PopART writes over an entry of the matmul options."""
    if setting != "matmulOptions":
        return None
    if entry == "partialsType":
        return "half_partial"
    if entry == "fullyConnectedPass" and settings.popart_or_default("enableFullyConnectedPass"):
        return "popart.enableFullyConnectedPass"
    if entry == "availableMemoryProportion" and settings.poptorch["available_memory_proportion"]:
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
def _matmul(settings: EffectiveSettings) -> Findings:
    """PopLibs refuses an unknown key or value when it plans the first matmul. Its values are case-sensitive."""
    return _poplibs(settings, "matmulOptions", vocabulary.MATMUL)


@rule(
    "matmul-option-overwritten",
    WARNING,
    source="popart:willow/src/popx/op/matmulx.cpp:55",
    on="matmulOptions",
    bad="matmul_options.partialsType: half",
    good="matmul_options.partialsType: null, half_partial: true",
)
def _matmul_overwritten(settings: EffectiveSettings) -> Findings:
    """PopART sets three matmul options itself, whatever the map says: partialsType, fullyConnectedPass and, on an IPU
    that has a memory proportion, availableMemoryProportion."""
    for key, entry, _ in _entries(settings, "matmulOptions"):
        other = _overwriter(settings, "matmulOptions", entry)
        if other:
            yield Finding(
                f"PopART overwrites the matmul option {entry}; {other} decides it", key, other, fix=settings.drop(key)
            )


@rule(
    "lstm-option-invalid",
    ERROR,
    source="poplibs:lib/popnn/Lstm.cpp:283",
    on="lstmOptions",
    bad="popart.lstmOptions.numShards: many",
    good="popart.lstmOptions.numShards: 4",
)
def _lstm(settings: EffectiveSettings) -> Findings:
    """PopLibs refuses an unknown key or value when it builds an LSTM. A GRU gets the same map and takes fewer keys."""
    yield from _poplibs(settings, "lstmOptions", vocabulary.LSTM)
    if settings.popart["lstmOptions"].get("recomputationMode") == "full":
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
def _gcl(settings: EffectiveSettings) -> Findings:
    """PopART knows two options of GCL, the library that replicas communicate through. It refuses any other, even
    with one replica."""
    for key, entry, _ in _entries(settings, "gclOptions"):
        if entry not in vocabulary.GCL:
            yield Finding(f"gclOptions takes {listed(vocabulary.GCL)}, not {shown(entry)}", key, fix=settings.drop(key))


@rule(
    "patterns-ignored-in-inference",
    NOTE,
    source="poptorch:popart_compiler/source/Compiler.cpp:773",
    mode=INFERENCE,
    on="patterns",
    bad="mode: inference, patterns.TiedGather: true",
    good="patterns.TiedGather: null",
)
def _patterns_inference(settings: EffectiveSettings) -> Findings:
    """PopTorch gives an inference session the default patterns, whatever was set."""
    if settings.popart["patterns"] and not settings.serves_both_modes:
        yield Finding("patterns are ignored in inference", "patterns", fix=settings.drop("patterns"))


@rule(
    "pattern-invalid",
    ERROR,
    source="popart:willow/src/patterns/patterns.cpp:514",
    on="patterns",
    bad="patterns.MatMulOp: false",
    good="patterns.MatMulOp: true",
)
def _patterns(settings: EffectiveSettings) -> Findings:
    """A mandatory pattern cannot be turned off, and the level stops at 3. An unknown name fails too, unless a
    custom op library registers it, so that is a warning."""
    if settings.popart.get("patterns_level", 0) > 3:
        yield Finding(
            f"the patterns level must be from 0 to 3, not {settings.popart['patterns_level']}",
            "patterns_level",
            fix=set_key("patterns_level", "default"),
        )
    for key, name, enabled in _entries(settings, "patterns"):
        if name in vocabulary.MANDATORY_PATTERNS:
            if not enabled:
                yield Finding(
                    f"the pattern {name} is mandatory, so it cannot be turned off", key, fix=settings.drop(key)
                )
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
def _pattern_level(settings: EffectiveSettings) -> Findings:
    """Training needs the mandatory patterns, which level 0 leaves off."""
    if settings.popart.get("patterns_level") == 0 and not all(
        map(settings.popart["patterns"].get, vocabulary.MANDATORY_PATTERNS)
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
def _no_level(settings: EffectiveSettings) -> Findings:
    """Patterns are read together with their level, which setPatterns writes."""
    if "patterns_level" not in settings.popart:
        yield Finding("patterns is set without patterns_level", "patterns", fix=advice("call _Popart.setPatterns"))
