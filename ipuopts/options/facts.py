"""Facts for checks, and host settings"""

from __future__ import annotations

from ipuopts.options.schema.kinds import BOOL, Choice
from ipuopts.options.schema.option import FACT, Option
from ipuopts.sdk.hardware import RELEASES, SYSTEMS


class _Release(Choice):
    """A release, or a full version of it such as 3.3.0+1403."""

    def parse(self, raw: object) -> str:
        if isinstance(raw, str) and raw.count(".") > 1:
            raw = ".".join(raw.split(".")[:2])
        return super().parse(raw)


precision = Option(
    Choice(
        "16.16",
        "16.32",
        "32.32",
        also={
            **dict.fromkeys(("float16", "fp16", "half", "16", "mixed"), "16.16"),
            "masterweight": "16.32",
            **dict.fromkeys(("float32", "fp32", "float", "single", "32"), "32.32"),
        },
    ),
    "The bits of the model's compute and of its weights. It does not choose the partials type.",
    role=FACT,
)
overlap_io = Option(BOOL, "Whether the model calls set_overlap_for_input or set_overlap_for_output.", role=FACT)
system = Option(
    Choice(*SYSTEMS, also={maker + name: name for name in SYSTEMS if name != "c600" for maker in ("bow-", "ipu-")}),
    "The machine that the config is for. It also picks from the per-pod maps of an ipu_config.json.",
    role=FACT,
    shared="in arguments",
)
sdk = Option(_Release(*RELEASES), "The Poplar SDK release that the config is for.", role=FACT)
cudnn_deterministic = Option(BOOL, "For reference runs on a GPU: `setup` sets cuDNN's deterministic flag.", role=FACT)
cudnn_benchmark = Option(BOOL, "For reference runs on a GPU: `setup` sets cuDNN's benchmark flag.", role=FACT)
allow_tf32 = Option(BOOL, "For reference runs on a GPU: `setup` allows or forbids TF32.", role=FACT)
