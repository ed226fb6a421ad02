"""Find the rule behind one of the SDK's refusals: by its words, or else by the line of the SDK that raised it."""

from __future__ import annotations

import re
from typing import NamedTuple

from ipuopts.compile.results import INVALID_OPTIONS, UNSUPPORTED_OP, Outcome
from ipuopts.rules.every import RULES

_VARIABLE = "keep the kind of optimizer, and pass each value that changes to its constructor"
# Each row is a rule, a pattern for the words of the SDK or of torch, and the way out. The first match counts.
_OF_THE_JOB = (
    ("pipeline-accumulation-too-small", r"gradientAccumulation must be greater than", "raise gradient_accumulation"),
    ("pipeline-iterations-too-small", r"deviceIterations must be greater than", "raise device_iterations"),
    ("inference-with-accumulation", r"gradientAccumulation to 1 or leave", "build separate options for inference"),
    ("every-n-needs-period", r"EveryN anchor must have", "set output_return_period"),
    ("every-n-not-a-factor", r"Return period must be", "make output_return_period divide device_iterations"),
    ("every-n-with-pipelining", r"EVERYN is not valid for pipelined", "output_mode: all, sum or final"),
    ("every-n-with-explicit-loops", r"unsupported when explicit main loops", "output_mode: all or sum"),
    ("accumulation-flag-off", r"enableGradientAccumulation is false", "remove popart.enableGradientAccumulation"),
    ("accumulation-flag-in-inference", r"Accumulation only available when", "remove popart.enableGradientAccumulation"),
    ("replication-flag-off", r"enableReplicatedGraphs is false", "remove popart.enableReplicatedGraphs"),
    ("more-than-64-ipus", r"Too many IPUs requested", "launch with poprun, at most 64 IPUs an instance"),
    (
        "ipus-not-power-of-two",
        r"must reserve a (minimum of|power of 2)",
        "use a power of two, or auto_round_ipus: true",
    ),
    ("rounding-breaks-replication", r"IPUs must be divisible by the replication", "use a power of two of replicas"),
    ("system-too-small", r"Failed to acquire \d+ IPU", "free the IPUs that others hold, or lower replicas"),
    ("offline-with-ipu-model", r"OfflineIpuTarget not supported for the IPU model", "remove use_ipu_model"),
    ("offline-with-ipu-id", r"targeting a specific id not supported", "remove ipu_id"),
    ("cycle-count-needs-hardware", r"only supported on actual IPU hardware", "remove log_cycle_count"),
    ("ipu-model-not-distributed", r"Only IPU Hardware devices supported with distributed", "remove use_ipu_model"),
    ("pipelining-forced-on-one-ipu", r"Pipelining requires more than 1 IPU", "remove popart.enablePipelining"),
    ("phased-needs-phases", r"no AutoStage for PhasedExecution", "set execution_phases"),
    ("block-in-two-stages", r"associated with more than one stage", "name each block in one stage"),
    ("parallel-phase-parity", r"even phases must run on even IPUs", "give each phase IPUs of its own parity"),
    ("overlap-needs-non-pipelined", r"Overlapped IO is not supported with", "execution: sharded"),
    ("overlap-needs-io-tiles", r"No IO tiles allocated", "num_io_tiles: 32"),
    ("overlap-output-mode", r"Unsupported output mode for overlapped IO", "output_mode: all or sum"),
    ("map-value-type", r"Don't know how to convert type .* to string", "give the map's values as text"),
    ("gcl-option-invalid", r"is not a valid gcl option", "use one of the names that the message lists"),
    ("pattern-invalid", r"is mandatory and cannot be disabled|Unable to find pattern", "remove that pattern"),
    ("pattern-level-zero", r"Pattern '\w+' must be enabled", "raise patterns_level"),
    ("patterns-without-level", r"without first setting 'patterns_level'", "set patterns_level"),
    ("memory-proportion-key", r"Available memory proportions are expected", "name the IPUs IPU0, IPU1 and so on"),
    ("memory-proportion-range", r"availableMemoryProportion must be in", "use a proportion above 0 and at most 1"),
    ("io-tiles-range", r"numIOTiles must be an even number|invalid number of IO tiles", "num_io_tiles: 32"),
    ("buffering-depth-zero", r"Unable to support a buffering depth", "buffering_depth: 1"),
    ("loss-scaling-in-inference", r"LossScale transform\] Only compatible when", "remove auto_loss_scaling"),
    ("loss-scaling-needs-half", r"No tracked gradient tensors of type fp16", "remove auto_loss_scaling"),
    ("loss-scale-zero", r"Loss scaling cannot be 0", "loss_scaling: 1"),
    ("clipping-with-serial-schedule", r"Schedule used with gradient clipping", "choose another schedule than Serial"),
    ("merge-collectives-with-serial-schedule", r"Schedule used with session option", "merge_collectives: false"),
    ("raw-key-unknown", r"Unknown [\w /]+ option \S", "check the key's spelling, and the type of its value"),
    ("raw-enum-range", r"Value for \w+ out of range", "use a member that `ipuopts explain popart.KEY` lists"),
    ("raw-key-collides", r"Can't merge dictionaries, they have some keys", "set it with its own option alone"),
    ("explicit-pipeline-needs-explicit-recompute", r"Explicit pipelining requires", "popart.enableExplicitIR: true"),
    ("explicit-loops-need-host-copy", r"enableExplicitMainLoops requires", "popart.useHostCopyOps: true"),
    ("alias-zero-copy", r"Alias zero copy is (currently )?not supported", "remove popart.aliasZeroCopy"),
    ("removed-setter", r"traceModel\(True\) is no longer supported", "remove that call"),
    ("op-outside-block", r"No active Block", "put the op inside a poptorch.Block, or use BeginBlock"),
    ("block-assigned-twice", r"has already been assigned to a block", "call poptorch.removeBlocks first"),
    ("block-unknown", r"Unknown Block '", "name the block in a stage or phase of the strategy"),
    ("block-needs-ipu", r"SameAsIpu was selected but no", "give the block an ipu_id"),
    ("stage-on-two-ipus", r"same pipeline stage .* different virtual graph", "put a stage's blocks on one IPU"),
    ("weight-on-two-ipus", r"Can not copy variable tensor", "run all readers of the weight on one IPU"),
    ("batch-not-divisible", r"Invalid batch dimension", "pass a whole step in each call, as poptorch.DataLoader does"),
    ("argument-missing", r"Mandatory parameter \w+ missing", "pass it, or give it a default in forward"),
    ("no-loss", r"Couldn't find a loss in graph", "compute the loss in forward, with poptorch.identity_loss"),
    ("several-final-losses", r"Multiple independent losses", "pass the sum of the losses to poptorch.identity_loss"),
    ("model-wrapped-twice", r"Model has already been wrapped in", "call destroy() on the first training model"),
    ("offline-cannot-run", r"run a model on an offline device", "call compile(), or remove compile_only"),
    ("inputs-differ-from-compile", r"(Shape|Data type) mismatch for \S+: expected", "pad or drop the odd batch"),
    ("backward-on-result", r"backward\(\) cannot be called explicitly", "remove backward() and optimizer.step()"),
    ("options-frozen", r"Can't modify frozen Options", "change options.clone(), or set it before they are used"),
    ("popdist-owns-replication", r"with popdist\.poptorch\.Options", "remove that call, and tell poprun instead"),
    ("buffers-need-broadcast-off", r"does not support broadcasting buffers", "broadcast_buffers: false"),
    ("optimizer-cannot-change", r"Can not replace (optimizer|a constant)|constant but do not match", _VARIABLE),
    ("half-accumulator-after-compile", r"new optimizer would require changing", "mean_reduction_strategy: running"),
    ("executor-wrong-state", r"not been compiled or has been|Device is (not|already) attached", "test its state first"),
    ("replica-grouping-invalid", r"should match numGroups", "give the parameter a row for each group"),
    ("scripted-module", r"hook is not supported on ScriptModules", "use the module as it was before torch.jit.script"),
    ("custom-attribute-range", r"for a Popart float attribute", "keep it within float32"),
    ("custom-attribute-not-ascii", r"contains non-ASCII characters", "write the attribute in ASCII"),
    ("updatable-buffer-unknown", r"Invalid named buffer in", "name only buffers that forward reads"),
)
_ANOTHER_WAY = "write it with other ops; `ipuopts trace` finds the line"
_OF_AN_OP = (
    (
        "value-read-on-host",
        r"aten::item is only supported in eager mode|aten::_local_scalar_dense\b",
        "keep it a tensor, as with torch.where, or return it from forward",
    ),
    ("move-to-cpu-in-forward", r"Illegal move to CPU", "return the tensor from forward, and use it on the host"),
    (
        "dynamic-output-shape",
        r"cannot support dynamic output shapes|Operations using \S+ are unsupported|DynamicOutputShapeException",
        "keep the shape fixed, and mask with torch.where",
    ),
    ("cpu-tensor-in-graph", r"Expected an IPU tensor but got|two devices, ipu", "move it to x.device, or use a buffer"),
    ("op-unsupported", r"Unsupported ops found in compiled model", _ANOTHER_WAY),
    ("op-unsupported", r"with arguments from the 'Meta' backend|Type inference failed for \w+::", _ANOTHER_WAY),
    ("op-form-unsupported", r"defaultStrides\(size\) != stride|as_strided should have been intercepted", _ANOTHER_WAY),
    ("needs-64-bits", r"dtype long int, but got int|Expected (a long tensor|dtype int64) for index", _ANOTHER_WAY),
    ("mixed-types", r"mat2 must have the same dtype|and bias type \S+ should be the same", "cast both to one type"),
    ("device-not-ipu", r"autocast device_type must be 'cuda' or 'cpu'", "remove torch.autocast from forward"),
    ("inference-mode-in-forward", r"version_counter for inference tensor", "use torch.no_grad"),
    ("for-loop-in-training", r"for_loop\(\) is only supported in inference", "write a Python loop"),
    ("for-loop-nested", r"start_for_loop encountered before previous", "write one of the loops as a Python loop"),
    ("cond-in-training", r"cond\(\) is only supported in inference", "choose between the results with torch.where"),
    ("loop-inputs-not-tensors", r"for_loop expects input tensors", "pass a list of tensors"),
    ("zero-sized-tensor", r"Zero-sized tensors are unsupported", "pass None in its place, or pad it"),
    ("input-dtype-unsupported", r"Unsupported tensor input type", "use float16, float32, an integer type or bool"),
    (
        "recurrent-layer-unsupported",
        r"(Only|bidirectional) (LSTM|GRU|RNN)|(LSTM|GRU|RNN) (only s|without)",
        _ANOTHER_WAY,
    ),
    ("upsample-mode-unsupported", r"Unsupported upsample mode", "use the mode 'nearest'"),
    ("embedding-option-unsupported", r"Unsupported aten::embedding", "turn off sparse and scale_grad_by_freq"),
    ("norm-needs-weight-and-bias", r"isNone\(\*weight\) != isNone\(\*bias\)", "give the norm both, or neither"),
    ("one-hot-needs-classes", r"OneHot num classes must be", "pass num_classes"),
    ("bincount-needs-minlength", r"Bincount `minlength` must be", "pass minlength"),
    ("strided-slice-written", r"In-place modification of slices with step", "build a new tensor instead"),
    ("adaptive-pool-not-divisible", r"not divisible by the corresponding output dim", "pool to a size that divides"),
    ("triu-not-constant", r"triu is only supported within constant", "multiply by torch.ones(n, n).triu()"),
    ("bitwise-on-8-bits", r"binary operations on 8-bit integral", "convert to int32 first"),
    ("loss-weight-unsupported", r'"weight" is unsupported for aten::nll_loss', "weight the unreduced loss yourself"),
    ("ctc-needs-reduction", r"CTCLoss with reduction=", "use the reduction 'mean' or 'sum'"),
    ("slice-empty", r"start and end of a slice must be different", "take a slice of at least one element"),
    ("slice-reversed", r"with the end less than the start", "put the start before the end"),
    ("slice-size-not-a-factor", r"must be a factor of the slicing", "pad the dimension to a multiple of the slice"),
    ("dynamic-update-mismatch", r"input and src tensors? must have same", "give both the same rank and type"),
    ("matmul-serialization-factor", r"Invalid serialisation factor", "use a factor that divides the dimension"),
    ("multiconv-nested", r"Nested poptorch\.MultiConv", "close one MultiConv before the next"),
    ("multiconv-empty", r"Unexpected end_multi_conv", "remove the MultiConv that holds no convolution"),
    ("overlap-input-used-elsewhere", r"must be the only op applied to an input", "use only what that call returns"),
    ("overlap-input-not-an-input", r"not a tensor input to the model", "apply it to an argument of forward"),
    ("overlap-output-returned-twice", r"with a tensor that is returned twice", "return the tensor once"),
    ("overlap-output-not-an-output", r"not a tensor output to the model", "return what that call returns"),
    ("buffer-removed-in-forward", r"is removed from the model when", "keep the buffer"),
    ("buffer-reassigned-in-forward", r"is reassigned within the model", "change it in place, with copy_()"),
)
_POSITION = re.compile(r"\bIn poptorch/(\S+):(\d+): '")
_LINES_OF_ONE_CHECK = 2  # a check in C++ spans a few lines, and the error names any of them


class Refusal(NamedTuple):
    """What a rule knows of an error."""

    rule: str
    outcome: Outcome
    fix: str


def refusal_in(text: str) -> Refusal | None:
    """Return the rule that an error's text stands for, if there is one."""
    for rows in (_OF_THE_JOB, _OF_AN_OP):
        for rule, words, fix in rows:
            if re.search(words, text):
                return Refusal(rule, INVALID_OPTIONS if rows is _OF_THE_JOB else UNSUPPORTED_OP, fix)
    position = _POSITION.search(text)
    return _raised_at(position[1], int(position[2])) if position else None


def _raised_at(file: str, line: int) -> Refusal | None:
    """Each rule cites the line that it follows, so a rule needs no row above to be found."""
    distances = {}
    for rule in RULES.values():
        path, _, cited = rule.source.rpartition(":")
        if path in (f"poptorch:{file}", f"poptorch:poptorch/{file}") and rule.severity == "error":
            distances[rule.id] = abs(int(cited) - line)
    near = [name for name, distance in distances.items() if distance <= _LINES_OF_ONE_CHECK]
    if len(near) != 1:
        return None
    is_about_an_op = "canonicalization" in file.lower() or "dispatch_tracer" in file
    fix = f"`ipuopts explain {near[0]}` shows a form that passes"
    return Refusal(near[0], UNSUPPORTED_OP if is_about_an_op else INVALID_OPTIONS, fix)
