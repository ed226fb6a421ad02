"""The script"""

from __future__ import annotations

from ipuopts.diagnostics import ERROR, WARNING
from ipuopts.rules.rule import (
    SCRIPT,
    SCRIPT_NOT_TRACED,
    declare,
)

ENDED_EARLY = "script-ended-early"

_OFFLINE = "options.useOfflineIpuTarget(); poptorch.inferenceModel(model, options)"
_EXPORT = "poptorch.inferenceModel(model, options).compileAndExport('model.popef', inputs)"
_HALF_ADAM = (
    "model.forward = lambda x: F.mse_loss(model.first(x), x); "
    "adam = poptorch.optim.Adam(model.parameters(), accum_type=torch.half)"
)
_NEW_RATE = (
    "model.forward = lambda x: F.mse_loss(model.first(x), x); adam = poptorch.optim.Adam(model.parameters(){}); "
    "train = poptorch.trainingModel(model, optimizer=adam); train(inputs); adam.param_groups[0]['lr'] /= 2; "
    "train.setOptimizer(adam)"
)
_SCHEDULED = (
    "model.forward = lambda x: F.mse_loss(model.first(x), x); sgd = poptorch.optim.SGD(model.parameters(), lr=0.1); "
    "train = poptorch.trainingModel(model, options, sgd); train(inputs); sgd.param_groups[0]['lr'] = 0.01"
)
_TWO_MODELS = (
    "import ipuopts; options = ipuopts.build_inference_options(dict(mode='inference', system='pod4', replicas=4)); "
    "first = poptorch.inferenceModel(model, options); first(torch.ones(4, 4)); {}"
    "poptorch.inferenceModel(model, options)(torch.ones(4, 4))"
)
_WITH_BUFFER = "import copy; model.norm = torch.nn.BatchNorm1d(4)"
_GROUPED = (
    "model.scale = torch.nn.Parameter(torch.ones(2)); "
    "run = poptorch.inferenceModel(model, options.replicationFactor(4)); "
    "run.scale.replicaGrouping(poptorch.CommGroupType.Consecutive, {}, poptorch.VariableRetrievalMode.OnePerGroup); "
    "run(torch.ones(4, 4))"
)
_LOADER = "options.deviceIterations(8); list(poptorch.DataLoader(options, torch.ones({}, 4), batch_size=16))"
_ASYNCHRONOUS = "poptorch.DataLoader(options, [(inputs, {})] * 4, mode=poptorch.DataLoaderMode.Async)"
_EVALUATION = "import ipuopts; ipuopts.build_dataloader(torch.ones({}, 4), dict(micro_batch_size=16), 'inference')"

declare(
    "dataset-shorter-than-step",
    ERROR,
    "A `poptorch.DataLoader` drops an incomplete step. If the data set does not fill one, it gives no batch at all, "
    "and the script trains or validates on nothing.",
    source="poptorch:python/__init__.py:450",
    form=SCRIPT,
    bad=_LOADER.format(100),
    good=_LOADER.format(128),
)
declare(
    "evaluation-drops-samples",
    ERROR,
    "An IPU takes only whole steps, and a metric would miss the samples of an incomplete last one. So in inference "
    "`build_dataloader` needs `pad_last=True` for such a data set. With `drop_last=True` this is a warning.",
    source="poptorch:python/__init__.py:450",
    form=SCRIPT,
    bad=_EVALUATION.format(100),
    good=_EVALUATION.format(96),
)
declare(
    "async-loader-invalid",
    ERROR,
    "An asynchronous loader is pickled for another process, unless its `sharing_strategy` is `Fork`. Its batches come "
    "back through shared memory, which holds only a flat tuple, list or dict of tensors.",
    source="poptorch:python/_dataloader.py:360",
    form=SCRIPT,
    bad=_ASYNCHRONOUS.format("'a.jpg'"),
    good=_ASYNCHRONOUS.format(7),
)
declare(
    "model-wrapped-twice",
    ERROR,
    "A model belongs to one `trainingModel` at a time.",
    source="poptorch:python/__init__.py:705",
    form=SCRIPT,
    bad="first = poptorch.trainingModel(model); second = poptorch.trainingModel(model)",
    good="first = poptorch.trainingModel(model); second = poptorch.inferenceModel(model)",
)
declare(
    "offline-cannot-run",
    ERROR,
    "A model for an offline target can be compiled, but not called.",
    source="poptorch:python/_poplar_executor.py:1233",
    form=SCRIPT,
    bad=f"{_OFFLINE}(inputs)",
    good=f"{_OFFLINE}.compile(inputs)",
)
declare(
    "ipu-model-no-export",
    ERROR,
    "The IPU Model has no executable to save, and PopART says so only after the whole compile.",
    source="popart:willow/src/session.cpp:404",
    form=SCRIPT,
    bad=f"options.useIpuModel(True); {_EXPORT}",
    good=f"options.useOfflineIpuTarget(); {_EXPORT}",
)
declare(
    "inputs-differ-from-compile",
    ERROR,
    "A model is compiled for the shapes, types and plain values of its first call, and every later call must have the "
    "same. The usual causes are a loader's short last batch, and padding to the longest sample of each batch.",
    source="poptorch:python/_args_parser.py:118",
    form=SCRIPT,
    bad="run = poptorch.inferenceModel(model); run(inputs); run(inputs[:1])",
    good="run = poptorch.inferenceModel(model); run(inputs); run(inputs + 1)",
)
declare(
    "backward-on-result",
    ERROR,
    "An executor's results have no gradients. A training executor runs the backward pass within each call.",
    source="poptorch:python/_poplar_executor.py:1311",
    form=SCRIPT,
    bad="poptorch.inferenceModel(model)(inputs).backward()",
    good="poptorch.inferenceModel(model)(inputs).sum()",
)
declare(
    "half-accumulator-after-compile",
    ERROR,
    "A float16 accumulator needs the running mean strategy, which PopTorch can choose only before the compile.",
    source="poptorch:python/_optimizer_attributes.py:146",
    form=SCRIPT,
    bad=f"{_HALF_ADAM}; train = poptorch.trainingModel(model); train(inputs); train.setOptimizer(adam)",
    good=f"{_HALF_ADAM}; train = poptorch.trainingModel(model, optimizer=adam); train(inputs)",
)
declare(
    "optimizer-cannot-change",
    ERROR,
    "After the compile, `setOptimizer` can change only an optimizer's variables. Those of a `poptorch.optim` optimizer "
    "are the values that were passed to its constructor. Its kind and its `max_grad_norm` are fixed.",
    source="popart:willow/src/optimizervalue.cpp:28",
    form=SCRIPT,
    bad=_NEW_RATE.format(""),
    good=_NEW_RATE.format(", lr=0.1"),
)
declare(
    "optimizer-change-not-sent",
    WARNING,
    "An IPU computes with the optimizer's values as they were at the last `setOptimizer`. A scheduler changes only the "
    "host's copy, so without that call a warm-up that starts at 0 trains nothing.",
    source="poptorch:python/_poplar_executor.py:658",
    form=SCRIPT,
    bad=f"{_SCHEDULED}; train(inputs)",
    good=f"{_SCHEDULED}; train.setOptimizer(sgd); train(inputs)",
)
declare(
    "ipus-still-attached",
    ERROR,
    "A model keeps its IPUs from its compile until it is detached or destroyed. If the models that are attached at "
    "once need more than the config's `system` has, the last one fails to attach, or waits for ever.",
    source="poptorch:popart_compiler/source/CompilerImpl.cpp:726",
    form=SCRIPT,
    bad=_TWO_MODELS.format(""),
    good=_TWO_MODELS.format("first.detachFromDevice(); "),
)
declare(
    "executor-wrong-state",
    ERROR,
    "Most of an executor's methods need it to be compiled. Some need it to be attached or detached, or need an option.",
    source="poptorch:python/_poplar_executor.py:1560",
    form=SCRIPT,
    firm=True,
    bad="run = poptorch.inferenceModel(model); run.detachFromDevice()",
    good="run = poptorch.inferenceModel(model); run(inputs); run.detachFromDevice()",
)
declare(
    "held-model-deep-copied",
    ERROR,
    "`trainingModel` gives the model's buffers a class that torch cannot deep-copy. So a moving average of a model "
    "with batch norms must be copied before that call.",
    source="poptorch:python/_poplar_executor.py:343",
    form=SCRIPT,
    firm=True,
    bad=f"{_WITH_BUFFER}; train = poptorch.trainingModel(model); average = copy.deepcopy(model)",
    good=f"{_WITH_BUFFER}; average = copy.deepcopy(model); train = poptorch.trainingModel(model)",
)
declare(
    "buffer-not-plain-tensor",
    ERROR,
    "`trainingModel` takes no buffer that is a `Parameter`, or of any other subclass of `Tensor`.",
    source="poptorch:python/_poplar_executor.py:381",
    form=SCRIPT,
    firm=True,
    bad="model.register_buffer('scale', torch.nn.Parameter(torch.ones(1))); poptorch.trainingModel(model)",
    good="model.register_buffer('scale', torch.ones(1)); poptorch.trainingModel(model)",
)
declare(
    "model-not-picklable",
    ERROR,
    "`save` and `compileAndExport` pickle the model, and only after the whole compile. A lambda or a local class in it "
    "stops them.",
    source="poptorch:python/_poplar_executor.py:1115",
    form=SCRIPT,
    firm=True,
    bad=f"model.activation = lambda x: x; {_EXPORT}",
    good=f"model.activation = F.relu; {_EXPORT}",
)
declare(
    "replica-grouping-invalid",
    ERROR,
    "The groups of `replicaGrouping` must divide the replicas, and the parameter needs a row for each group.",
    source="popart:willow/src/variablesettings.cpp:440",
    form=SCRIPT,
    firm=True,
    bad=_GROUPED.format(3),
    good=_GROUPED.format(2),
)
declare(
    "name-not-in-sdk",
    ERROR,
    "The script stopped at a name that PopTorch does not have either.",
    source="poptorch:python/__init__.py:41",
    form=SCRIPT,
    firm=True,
    bad="poptorch.Dataloader(options, inputs)",
    good="poptorch.DataLoader(options, inputs)",
)
declare(
    "options-frozen",
    ERROR,
    "Options cannot be changed once a model or a loader has them. ipuopts' builders add to a clone of frozen options.",
    source="poptorch:python/_options_impl.py:125",
    form=SCRIPT,
    bad="poptorch.inferenceModel(model, options); options.deviceIterations(2)",
    good="poptorch.inferenceModel(model, options); options.clone().deviceIterations(2)",
)
declare(
    "popdist-owns-replication",
    ERROR,
    "PopDist's options take their replicas, device and process from PopRun, and refuse the setters of those. "
    "ipuopts' builders call none of them under PopRun.",
    source="poptorch:tests/popdist_test.py:17",
    form=SCRIPT,
    bad="import popdist.poptorch; popdist.poptorch.Options().replicationFactor(2)",
    good="import popdist.poptorch; popdist.poptorch.Options().deviceIterations(2)",
)
declare(
    SCRIPT_NOT_TRACED,
    ERROR,
    "The script raised, exited, ran out of time or needed a name that the stand-in lacks, before a compile that "
    "`ipuopts trace` was to check. It says nothing about whether the model compiles. The command exits with status 3.",
    form=SCRIPT,
    bad="inputs = torch.load('absent.pt'); poptorch.inferenceModel(model)(inputs)",
    good="poptorch.inferenceModel(model)(inputs)",
)
declare(
    ENDED_EARLY,
    WARNING,
    "Under `--compiles all`, the script raised, spent its budget or ended with an executor that it never compiled, so "
    "a later compile may be unseen. Its executors return zeros, so a test of their results is a common cause, and "
    "no fault of the script's.",
    form=SCRIPT,
    bad="assert poptorch.inferenceModel(model)(inputs).any()",
    good="assert poptorch.inferenceModel(model)(inputs).shape == (2, 4)",
)
