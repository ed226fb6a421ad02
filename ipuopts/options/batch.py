"""Batch sizes, replicas and outputs"""

from __future__ import annotations

from typing import Any, Mapping

from ipuopts.options.schema.kinds import BOOL, Choice, Int, List, Text
from ipuopts.options.schema.maps import Map
from ipuopts.options.schema.option import TRAINING_FIRST, TRAINING_ONLY, Alias, Option
from ipuopts.options.schema.plan import Plan
from ipuopts.options.schema.structures import ANCHOR, OUTPUT_MODE
from ipuopts.sdk.settings import EVERY_N, MEAN_STRATEGY, REDUCTION, Settings

_COUNT = Int(min=1, rule="count-not-positive")

micro_batch_size = Option(
    _COUNT,
    "Samples that one replica takes at a time. It sizes your data loader and the batch arithmetic; "
    "PopTorch itself reads it from the inputs.",
    default=1,
    aliases=(Alias("batch_size", weak=True),),
)
device_iterations = Option(
    _COUNT,
    "Batches that run on the device for each call from the host. Pipelined inference needs one for each stage.",
    default=1,
    sets="device_iterations",
    aliases=(Alias("batches_per_step", weak=True), Alias("di", weak=True)),
)
gradient_accumulation = Option(
    _COUNT,
    "Micro batches for each weight update. A pipeline of S stages needs at least 2S - 1.",
    default=1,
    sets="gradient_accumulation",
    scope=TRAINING_ONLY,
    aliases=(
        "gradient_accumulation_steps",
        "gradient_accumulation_count",
        "gradientAccumulation",
        "accumulate_grad_batches",
        Alias("ga", weak=True),
        "grad_accum",
        "grad_accum_steps",
        "gradient_accumulation_factor",
    ),
    replaces=("global_batch_size",),
)
replicas = Option(
    Int(min=1, max=65536, rule="count-not-positive"),
    "Data-parallel copies of the model, over all processes together.",
    default=1,
    aliases=("replication_factor", "num_replicas", Alias("replica", weak=True)),
)
global_batch_size = Option(
    Int(min=1, max=2**63 - 1, rule="count-not-positive"),
    "Samples for each weight update: micro batch x accumulation x replicas. Accumulation follows from it, "
    "so it must divide. Between this and gradient_accumulation, the later layer wins.",
    scope=TRAINING_ONLY,
    replaces=("gradient_accumulation",),
)
output_mode = Option(
    OUTPUT_MODE,
    "Which iterations' outputs return to the host. The default is final for training, or sum with tuning: "
    "reference, and all for inference.",
    sets="output_mode",
    scope=TRAINING_FIRST,
    aliases=("anchor_mode",),
)
output_return_period = Option(
    Int(min=1, rule="every-n-needs-period"),
    "The N of output_mode: every_n. It must divide device_iterations.",
    sets="output_return_period",
    scope=TRAINING_FIRST,
)
reduction_type = Option(
    Choice("sum", "mean", enum="ReductionType", rule="reduction-type-invalid"),
    "How gradients combine over accumulation and replicas.",
    default="mean",
    sets=REDUCTION,
    scope=TRAINING_ONLY,
)
mean_reduction_strategy = Option(
    Choice("running", "post", "post_and_loss", enum="MeanReductionStrategy"),
    "When the mean divides. running is safe from overflow in float16; post is faster.",
    default="post",
    sets=MEAN_STRATEGY,
    scope=TRAINING_ONLY,
)
input_group_size = Option(_COUNT, "Replicas that share each input.", default=1, sets="input_group_size")
input_group_type = Option(
    Choice("all", "consecutive", "orthogonal", "no_grouping", enum="CommGroupType"),
    "Which replicas form an input group.",
    default="consecutive",
    sets="input_cgt",
)
broadcast_buffers = Option(
    BOOL, "Whether all replicas are taken to hold the same buffers.", default=True, sets="broadcast_buffers"
)
updatable_named_buffers = Option(
    List(Text("a buffer name")),
    "Buffers that the host can update without copying all weights. Needs SDK 3.3.",
    default=(),
    sets="updatableNamedBuffers",
)
anchored_tensors = Option(
    Map(ANCHOR, expected=f"a map whose values are each {ANCHOR.expected}"),
    "Tensors of the graph to return as well, by a short name of your choice.",
)


def accumulation(values: Mapping[str, Any]) -> int:
    """Return the accumulation as given, or as it follows from the global batch."""
    if "gradient_accumulation" in values or "global_batch_size" not in values:
        return int(values.get("gradient_accumulation", 1))
    return max(1, int(values["global_batch_size"] // (values.get("micro_batch_size", 1) * values.get("replicas", 1))))


def add_to_plan(plan: Plan) -> None:
    if "global_batch_size" in plan.values and "gradient_accumulation" not in plan.values:
        plan.put("global_batch_size", "gradient_accumulation", accumulation(plan.values))
    for key, name, anchor in plan.under("anchored_tensors"):
        mode = OUTPUT_MODE.to_sdk(anchor["output_mode"]) if "output_mode" in anchor else None
        period = anchor.get("output_return_period", 1) if mode == EVERY_N else 1
        plan.merge(key, "anchored_tensors", name, [anchor["tensor"], mode is None, mode, period])


def recover(left: Settings, values: dict[str, Any]) -> None:
    processes = values.get("distributed_processes", 1)
    if "replication_factor" in left.poptorch or processes != 1:
        values["replicas"] = left.poptorch.pop("replication_factor", 1) * processes
    for name, (tensor, _, mode, period) in left.poptorch.pop("anchored_tensors", {}).items():
        values[f"anchored_tensors.{name}"] = {
            "tensor": tensor,
            "output_mode": mode,
            "output_return_period": period if mode == EVERY_N else None,
        }
