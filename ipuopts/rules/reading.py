"""Reading a config"""

from __future__ import annotations

from ipuopts.diagnostics import ERROR, NOTE, WARNING
from ipuopts.rules.rule import FILE, declare

declare(
    "source-not-found",
    ERROR,
    "A source is a file, a preset, or an entry of either, written FILE:NAME.",
    bad="extends: resnet5",
    good="extends: resnet50",
    firm=True,
)
declare(
    "invalid-syntax",
    ERROR,
    "The file is not YAML, JSON or TOML in UTF-8, UTF-16 or UTF-32, or it uses a tag, which would run code.",
    form=FILE,
    bad="pipeline_splits: [a, b; replicas: 4",
    good="pipeline_splits: []; replicas: 4",
    firm=True,
)
declare(
    "input-too-large",
    ERROR,
    "A file may have 16 MiB, 64 levels, 500,000 values, and 3,000,000 once its aliases are expanded.",
    form=FILE,
    bad="replicas: 1; deep: " + "[" * 65 + "]" * 65,
    good="replicas: 1; deep: [[]]",
    firm=True,
)
declare(
    "circular-reference",
    ERROR,
    "Neither an alias nor extends may lead back to where it started.",
    form=FILE,
    bad="a: {extends: b}; b: {extends: a}",
    good="a: {extends: b}; b: {replicas: 2}",
    firm=True,
)
declare(
    "duplicate-key",
    ERROR,
    "YAML keeps the last of two equal keys in silence. The same value twice is a warning.",
    form=FILE,
    bad="replicas: 4; replicas: 8",
    good="replicas: 8",
    firm=True,
)
declare(
    "no-ipu-options",
    ERROR,
    "A file with no IPU option in it is likely the wrong file. In a folder, such files are skipped.",
    form=FILE,
    bad="epochs: 3",
    good="epochs: 3; replicas: 4",
    firm=True,
)
declare(
    "invalid-value",
    ERROR,
    "Each value is read by its option's type. Nothing is rounded or guessed.",
    bad="replicas: 4.5",
    good="replicas: 4.0",
    firm=True,
)
declare(
    "conflicting-spellings",
    ERROR,
    "Two spellings of one option in one layer must agree.",
    bad="replicas: 4, replication_factor: 8",
    good="replication_factor: null",
    firm=True,
)
declare(
    "unknown-key-typo",
    ERROR,
    "A key at most two edits from an option of eight letters or more, which is not set beside it, is taken for"
    " a typo, unless it is another word: an error in a file, a warning in a Namespace.",
    bad="device_iteratons: 4",
    good="device_iteratons: null, device_iterations: 4",
)
declare(
    "unknown-keys",
    NOTE,
    "Other keys belong to the application, and pass through to Config.extra.",
    bad="replicas: 4, epochs: 90",
    good="epochs: null",
)
declare(
    "ambiguous-key",
    WARNING,
    "Applications mean different things by pipeline, amp, half, ipus and num_ipus, so none is guessed at. "
    "A layout that goes unread in a file fails a check.",
    bad="replicas: 1, amp: 0.2",
    good="amp: null, available_memory_proportion: 0.2",
)
declare(
    "other-spelling",
    WARNING,
    "eps, wd, beta2, max_norm, accum_steps and the like probably mean an option, but a script may "
    "have its own use for them. They are not read, and the warning ends once the option is given.",
    bad="replicas: 1, wd: 0.01",
    good="weight_decay: 0.01",
)
declare(
    "nested-options",
    ERROR,
    "Options are read at the top level, in sections whose names say IPU or PopTorch, and where key_map says. "
    "Any others fail a check; a builder warns, and goes on without them.",
    bad="seed: 1, hardware: {replicas: 4}",
    good="key_map: {replicas: hardware.replicas}",
    firm=True,
)
declare(
    "misplaced-key",
    ERROR,
    "A raw key outside its map, or a setter's name among the options, sets nothing. A builder only warns.",
    bad="replicas: 1, outlineThreshold: 10",
    good="outlineThreshold: null, popart: {outlineThreshold: 10}",
    firm=True,
)
declare(
    "key-map-dead-end",
    WARNING,
    "A path of key_map that no entry of the source has is probably misspelt.",
    bad="replicas: 1, steps: 4, key_map: {device_iterations: step}",
    good="key_map: {device_iterations: steps}",
)
declare(
    "unread-defaults",
    ERROR,
    "The files of Hydra's defaults list are read too. One that is not there, such as a config that the "
    "script registers in code, may hold options. A builder only warns.",
    form=FILE,
    bad="replicas: 2; defaults: [machine, _self_]",
    good="replicas: 2; defaults: [_self_]",
    firm=True,
)
declare(
    "unresolved-reference",
    ERROR,
    "ipuopts fills in no ${...}, and makes no folder of that name. A builder warns, and leaves the value out.",
    bad="model_cache_path: '${root}/cache'",
    good="model_cache_path: cache",
    firm=True,
)
declare(
    "foreign-value",
    NOTE,
    "A section that only shares an option's name, such as data, optimizer or execution, is the "
    "application's. So is a value that the option cannot take, such as mode: min.",
    bad="replicas: 1, data: {path: images}",
    good="data: synthetic",
)
declare(
    "unread-value",
    WARNING,
    "Applications may use keys such as grad_accum or execution for something of their own, so a value that "
    "cannot be read is left out, and never stops a build.",
    bad="replicas: 1, grad_accum: 2.5",
    good="grad_accum: 2",
)
declare(
    "unreadable-fact",
    WARNING,
    "precision, system and the like only inform checks, so a value that cannot be read never stops a build. "
    "In a Namespace it is a note.",
    bad="replicas: 1, system: pod17",
    good="system: pod16",
)
declare(
    "optimizer-unsupported",
    WARNING,
    "PopTorch runs SGD, Adam, AdamW, RMSprop and LAMB. The options builders go on; build_optimizer refuses.",
    source="poptorch:python/_optimizer_attributes.py:24",
    bad="replicas: 1, optimizer: adagrad",
    good="optimizer: adamw",
)
declare(
    "accumulator-dtype",
    WARNING,
    "Accumulators and moments are float16 or float32. The options builders go on; build_optimizer refuses.",
    source="poptorch:python/optim.py:277",
    bad="replicas: 1, accum_type: bfloat16",
    good="accum_type: float16",
)
declare(
    "reduction-type-invalid",
    ERROR,
    "Gradients are combined by their sum or their mean.",
    source="poptorch:python/options.py:269",
    bad="reduction_type: no_reduction",
    good="reduction_type: sum",
    firm=True,
)
declare(
    "mode-not-served",
    ERROR,
    "A config with mode serves that mode alone.",
    mode="inference",
    bad="mode: train, replicas: 2",
    good="mode: null",
    firm=True,
)
declare(
    "unknown-rule",
    WARNING,
    "ignore takes the names of rules, or all.",
    bad="replicas: 1, ignore: [cache-path-emtpy]",
    good="ignore: [cache-path-empty]",
)
declare(
    "invalid-call",
    ERROR,
    "A call-per-line file is parsed, never executed. It holds setters with literal or enum arguments.",
    form=FILE,
    bad="deviceIterations(2 ** 4)",
    good="deviceIterations(16)",
    firm=True,
)
declare(
    "removed-setter",
    ERROR,
    "PopTorch no longer traces models with torch.jit, and refuses to be asked.",
    source="poptorch:python/options.py:65",
    form=FILE,
    bad="deviceIterations(4); Jit.traceModel(True)",
    good="deviceIterations(4)",
    firm=True,
)
declare(
    "deprecated-setter",
    WARNING,
    "Jit.traceModel(False), halfFloatCasting and runningStatisticsAlwaysFloat only log a warning.",
    source="poptorch:python/options.py:61",
    form=FILE,
    bad="deviceIterations(4); Jit.traceModel(False)",
    good="deviceIterations(4)",
)
declare(
    "partials-type-invalid",
    ERROR,
    "setPartialsType takes a torch dtype, not its name.",
    source="poptorch:python/options.py:182",
    form=FILE,
    bad="Precision.setPartialsType('half')",
    good="Precision.setPartialsType(torch.half)",
    firm=True,
)
declare(
    "synthetic-data-is-a-bool",
    WARNING,
    "Any true value means random normal data, even the number of another mode, or the text false.",
    source="poptorch:python/options.py:1777",
    form=FILE,
    bad="enableSyntheticData(1)",
    good="enableSyntheticData(True)",
)
declare(
    "conv-options-clobbered",
    WARNING,
    "Each of these setters replaces the whole convolution map. A config's keys are merged.",
    source="poptorch:python/options.py:191",
    form=FILE,
    bad="Precision.setPartialsType(torch.half); Training.setConvolutionDithering(True)",
    good="_Popart.set('convolutionOptions', {'partialsType': 'half', 'enableConvDithering': 1})",
)
declare(
    "engine-options-clobbered",
    WARNING,
    "Setting the engine options replaces all earlier ones, profiling included. A config's keys are merged.",
    source="poptorch:python/options.py:420",
    form=FILE,
    bad="enableProfiling('p'); _Popart.setEngineOptions({'opt.useAutoloader': 'true'})",
    good="_Popart.setEngineOptions({'opt.useAutoloader': 'true'}); enableProfiling('p')",
)
declare(
    "patterns-clobbered",
    WARNING,
    "A second setPatterns drops the first. A config's keys are merged.",
    source="poptorch:python/options.py:440",
    form=FILE,
    bad="_Popart.setPatterns({'TiedGather': True}); _Popart.setPatterns({'LSTMOp': True})",
    good="_Popart.setPatterns({'TiedGather': True, 'LSTMOp': True})",
)
declare(
    "memory-proportion-replaced",
    WARNING,
    "A second call drops the first one's proportions.",
    source="poptorch:python/options.py:1456",
    form=FILE,
    bad="setAvailableMemoryProportion({'IPU0': 0.2}); setAvailableMemoryProportion({'IPU1': 0.3})",
    good="setAvailableMemoryProportion({'IPU0': 0.2, 'IPU1': 0.3})",
)
declare(
    "location-snapshot",
    WARNING,
    "A location is copied when it is set, and a second call replaces it. A config's fields are merged.",
    source="poptorch:python/options.py:644",
    form=FILE,
    bad="TensorLocations.setWeightLocation(poptorch.TensorLocationSettings().useOnChipStorage(False)); "
    "TensorLocations.setWeightLocation(poptorch.TensorLocationSettings().minElementsForOffChip(8))",
    good="TensorLocations.setWeightLocation(poptorch.TensorLocationSettings().useOnChipStorage(False))",
)
declare(
    "phase-ipu-count",
    ERROR,
    "Phase.ipus takes one IPU for each stage. In a config, each stage carries its own.",
    source="poptorch:python/options.py:799",
    form=FILE,
    bad="setExecutionStrategy(poptorch.SerialPhasedExecution(poptorch.Phase('a').ipus(0, 1)))",
    good="setExecutionStrategy(poptorch.SerialPhasedExecution(poptorch.Phase(poptorch.Stage('a').ipu(0))))",
    firm=True,
)
