"""Reading a config"""

from __future__ import annotations

from ipuopts.checker.rules.rule import FILE, Rule
from ipuopts.diagnostics import ERROR, NOTE, WARNING

Rule(
    "source-not-found",
    ERROR,
    bad="extends: resnet5",
    good="extends: resnet50",
    doc="A source is a file, a preset, or an entry of either, written FILE:NAME.",
)
Rule(
    "invalid-syntax",
    ERROR,
    form=FILE,
    bad="pipeline_splits: [a, b; replicas: 4",
    good="pipeline_splits: []; replicas: 4",
    doc="The file is not YAML or JSON in UTF-8, UTF-16 or UTF-32, or it uses a tag, which would run code.",
)
Rule(
    "input-too-large",
    ERROR,
    form=FILE,
    bad="replicas: 1; deep: " + "[" * 65 + "]" * 65,
    good="replicas: 1; deep: [[]]",
    doc="A file may have 16 MiB, 64 levels, 500,000 values, and 3,000,000 once its aliases are expanded.",
)
Rule(
    "circular-reference",
    ERROR,
    form=FILE,
    bad="a: {extends: b}; b: {extends: a}",
    good="a: {extends: b}; b: {replicas: 2}",
    doc="Neither an alias nor extends may lead back to where it started.",
)
Rule(
    "duplicate-key",
    ERROR,
    form=FILE,
    bad="replicas: 4; replicas: 8",
    good="replicas: 8",
    doc="YAML keeps the last of two equal keys in silence. The same value twice is a warning.",
)
Rule(
    "no-ipu-options",
    ERROR,
    form=FILE,
    bad="epochs: 3",
    good="epochs: 3; replicas: 4",
    doc="A file with no IPU option in it is likely the wrong file. In a folder, such files are skipped.",
)
Rule(
    "invalid-value",
    ERROR,
    bad="replicas: 4.5",
    good="replicas: 4.0",
    doc="Each value is read by its option's type. Nothing is rounded or guessed.",
)
Rule(
    "conflicting-spellings",
    ERROR,
    bad="replicas: 4, replication_factor: 8",
    good="replication_factor: null",
    doc="Two spellings of one option in one layer must agree.",
)
Rule(
    "unknown-key-typo",
    ERROR,
    bad="device_iteratons: 4",
    good="device_iteratons: null, device_iterations: 4",
    doc="A key at most two edits from an option of eight letters or more, which is not set beside it, is taken for"
    " a typo: an error in a file, a warning in a Namespace.",
)
Rule(
    "unknown-keys",
    NOTE,
    bad="replicas: 4, epochs: 90",
    good="epochs: null",
    doc="Other keys belong to the application, and pass through to Config.extra.",
)
Rule(
    "ambiguous-key",
    WARNING,
    bad="replicas: 1, amp: 0.2",
    good="amp: null, available_memory_proportion: 0.2",
    doc="Applications mean different things by pipeline, amp, half, ipus and num_ipus, so none is guessed at.",
)
Rule(
    "nested-options",
    WARNING,
    bad="seed: 1, ipu: {replicas: 4}",
    good="ipu: null, replicas: 4",
    doc="Options are read at the top level of a config, not inside the application's own sections.",
)
Rule(
    "foreign-value",
    NOTE,
    bad="replicas: 1, data: {path: images}",
    good="data: synthetic",
    doc="Applications have their own mode, execution, inference, system, data and version. In a Namespace, a value"
    " that is not one of ours passes through; in a file, that holds for data and version.",
)
Rule(
    "unreadable-fact",
    WARNING,
    bad="replicas: 1, system: pod17",
    good="system: pod16",
    doc="A fact only feeds checks, so one that cannot be read never stops a build. In a Namespace it is a note.",
)
Rule(
    "optimizer-unsupported",
    WARNING,
    source="poptorch:python/_optimizer_attributes.py:24",
    bad="replicas: 1, optimizer: adagrad",
    good="optimizer: adamw",
    doc="PopTorch runs SGD, Adam, AdamW, RMSprop and LAMB. The options builders go on; build_optimizer refuses.",
)
Rule(
    "accumulator-dtype",
    WARNING,
    source="poptorch:python/optim.py:277",
    bad="replicas: 1, accum_type: bfloat16",
    good="accum_type: float16",
    doc="Accumulators and moments are float16 or float32. The options builders go on; build_optimizer refuses.",
)
Rule(
    "reduction-type-invalid",
    ERROR,
    source="poptorch:python/options.py:269",
    bad="reduction_type: no_reduction",
    good="reduction_type: sum",
    doc="Gradients are combined by their sum or their mean.",
)
Rule(
    "mode-not-served",
    ERROR,
    mode="inference",
    bad="mode: train, replicas: 2",
    good="mode: null",
    doc="A config with mode serves that mode alone.",
)
Rule(
    "unknown-rule",
    WARNING,
    bad="replicas: 1, ignore: [cache-path-emtpy]",
    good="ignore: [cache-path-empty]",
    doc="ignore takes the names of rules, or all.",
)

Rule(
    "invalid-call",
    ERROR,
    form=FILE,
    bad="deviceIterations(2 ** 4)",
    good="deviceIterations(16)",
    doc="A call-per-line file is parsed, never executed. It holds setters with literal or enum arguments.",
)
Rule(
    "removed-setter",
    ERROR,
    source="poptorch:python/options.py:65",
    form=FILE,
    bad="deviceIterations(4); Jit.traceModel(True)",
    good="deviceIterations(4)",
    doc="PopTorch no longer traces models with torch.jit, and refuses to be asked.",
)
Rule(
    "deprecated-setter",
    WARNING,
    source="poptorch:python/options.py:61",
    form=FILE,
    bad="deviceIterations(4); Jit.traceModel(False)",
    good="deviceIterations(4)",
    doc="Jit.traceModel(False), halfFloatCasting and runningStatisticsAlwaysFloat only log a warning.",
)
Rule(
    "partials-type-invalid",
    ERROR,
    source="poptorch:python/options.py:182",
    form=FILE,
    bad="Precision.setPartialsType('half')",
    good="Precision.setPartialsType(torch.half)",
    doc="setPartialsType takes a torch dtype, not its name.",
)
Rule(
    "synthetic-data-is-a-bool",
    WARNING,
    source="poptorch:python/options.py:1777",
    form=FILE,
    bad="enableSyntheticData(1)",
    good="enableSyntheticData(True)",
    doc="Any true value means random normal data, even the number of another mode, or the text false.",
)
Rule(
    "conv-options-clobbered",
    WARNING,
    source="poptorch:python/options.py:191",
    form=FILE,
    bad="Precision.setPartialsType(torch.half); Training.setConvolutionDithering(True)",
    good="_Popart.set('convolutionOptions', {'partialsType': 'half', 'enableConvDithering': 1})",
    doc="Each of these setters replaces the whole convolution map. A config's keys are merged.",
)
Rule(
    "engine-options-clobbered",
    WARNING,
    source="poptorch:python/options.py:420",
    form=FILE,
    bad="enableProfiling('p'); _Popart.setEngineOptions({'opt.useAutoloader': 'true'})",
    good="_Popart.setEngineOptions({'opt.useAutoloader': 'true'}); enableProfiling('p')",
    doc="Setting the engine options replaces all earlier ones, profiling included. A config's keys are merged.",
)
Rule(
    "patterns-clobbered",
    WARNING,
    source="poptorch:python/options.py:440",
    form=FILE,
    bad="_Popart.setPatterns({'TiedGather': True}); _Popart.setPatterns({'LSTMOp': True})",
    good="_Popart.setPatterns({'TiedGather': True, 'LSTMOp': True})",
    doc="A second setPatterns drops the first. A config's keys are merged.",
)
Rule(
    "memory-proportion-replaced",
    WARNING,
    source="poptorch:python/options.py:1456",
    form=FILE,
    bad="setAvailableMemoryProportion({'IPU0': 0.2}); setAvailableMemoryProportion({'IPU1': 0.3})",
    good="setAvailableMemoryProportion({'IPU0': 0.2, 'IPU1': 0.3})",
    doc="A second call drops the first one's proportions.",
)
Rule(
    "location-snapshot",
    WARNING,
    source="poptorch:python/options.py:644",
    form=FILE,
    bad="TensorLocations.setWeightLocation(poptorch.TensorLocationSettings().useOnChipStorage(False)); "
    "TensorLocations.setWeightLocation(poptorch.TensorLocationSettings().minElementsForOffChip(8))",
    good="TensorLocations.setWeightLocation(poptorch.TensorLocationSettings().useOnChipStorage(False))",
    doc="A location is copied when it is set, and a second call replaces it. A config's fields are merged.",
)


Rule(
    "phase-ipu-count",
    ERROR,
    source="poptorch:python/options.py:799",
    form=FILE,
    bad="setExecutionStrategy(poptorch.SerialPhasedExecution(poptorch.Phase('a').ipus(0, 1)))",
    good="setExecutionStrategy(poptorch.SerialPhasedExecution(poptorch.Phase(poptorch.Stage('a').ipu(0))))",
    doc="Phase.ipus takes one IPU for each stage. In a config, each stage carries its own.",
)
