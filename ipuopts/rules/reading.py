"""Reading a config"""

from __future__ import annotations

from ipuopts.config.documents import NO_HYDRA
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
    "A key that is a slip or two from an option, or nine tenths the same, is taken for a typo, unless that option is "
    "set beside it.",
    bad="device_iteratons: 4",
    good="device_iteratons: null, device_iterations: 4",
)
declare(
    "other-spelling",
    ERROR,
    "accum_steps, eval_device_iterations and the like probably mean an option, but a script may have its own use for "
    "them, so they are not read. A word with several meanings, such as amp, is a warning, unless it may mean a layout "
    "or replicas that would change the options. So is a key for the optimizer, such as eps, which only "
    "build_optimizer refuses.",
    bad="replicas: 1, accum_steps: 4",
    good="gradient_accumulation: 4",
    formerly=("ambiguous-key",),
)
declare(
    "nested-options",
    ERROR,
    "Options are read at the top level, in sections whose names say IPU or PopTorch, and where key_map says, and a raw "
    "key only in its map. Anywhere else they would set nothing.",
    bad="seed: 1, hardware: {replicas: 4}",
    good="key_map: {replicas: hardware.replicas}",
    formerly=("misplaced-key",),
)
declare(
    "unknown-keys",
    NOTE,
    "Other keys belong to the application, and pass through to Config.extra. So does what only shares an option's "
    "name, such as a section called data, or mode: min.",
    bad="replicas: 4, epochs: 90",
    good="epochs: null",
    formerly=("foreign-value",),
)
declare(
    "key-map-dead-end",
    WARNING,
    "A path of key_map that no entry of the source has is probably misspelt. It is an error if a key is very like it.",
    bad="replicas: 1, steps: 4, key_map: {device_iterations: repeats}",
    good="key_map: {device_iterations: steps}",
)
declare(
    "unread-defaults",
    ERROR,
    "Hydra composes a file that has a defaults list. A default that has no file, such as a config that the script "
    "registers in code, may hold options.",
    form=FILE,
    bad="replicas: 2; defaults: [machine, _self_]",
    good="replicas: 2; defaults: [_self_]",
)
declare(
    NO_HYDRA,
    ERROR,
    "A file with a defaults list cannot be read without the hydra extra, so a command exits with 3.",
    form=FILE,
    bad="replicas: 2; defaults: [_self_]",
    good="replicas: 2",
    firm=True,
)
declare(
    "unresolved-reference",
    ERROR,
    "Only in a file that Hydra composes is ${...} filled in. No folder of that name is made.",
    bad="model_cache_path: '${root}/cache'",
    good="model_cache_path: cache",
)
declare(
    "unread-value",
    ERROR,
    "Applications may use keys such as grad_accum or execution for something of their own. If so, application_keys "
    "has to say it.",
    bad="replicas: 1, grad_accum: 2.5",
    good="grad_accum: 2",
)
declare(
    "optimum-list-length",
    ERROR,
    "optimum-graphcore wants one item for each IPU in layers_per_ipu, matmul_proportion and the serialized splits.",
    form=FILE,
    bad="dialect: optimum; ipus_per_replica: 1; matmul_proportion: [0.2, 0.2]",
    good="dialect: optimum; ipus_per_replica: 1; matmul_proportion: [0.2]",
)
declare(
    "unreadable-fact",
    WARNING,
    "precision, lr and the like set no option, so a value that cannot be read stops only the function that would use "
    "it, such as prepare_model or build_optimizer. In a Namespace it is a note.",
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
