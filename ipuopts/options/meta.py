"""About the config"""

from __future__ import annotations

from ipuopts.diagnostics import MODES
from ipuopts.options.schema.kinds import Choice, Int, List, Text, Unreadable
from ipuopts.options.schema.maps import SPELLED, Map, PassedThrough, Section
from ipuopts.options.schema.option import META, Option
from ipuopts.options.schema.paths import Folder
from ipuopts.wording import nearest

FORMAT_VERSION = 2
NATIVE = "native"  # the dialect of ipuopts' own keys
# What `key_map: {derive: NAME}` takes. formats/applications.py has a function for each.
APPLICATIONS = tuple(
    "bert clip cnns conformer dino frozen-in-time hydronet mae mini-dalle nbfnet swin vit yolo-v4".split()
)


class _LaterFormat(Unreadable):
    """A config that a later release saved."""

    def message(self, key: str) -> str:
        return self.problem


class _FormatVersion(Int):
    def parse(self, raw: object) -> int:
        number = super().parse(raw)
        if number > FORMAT_VERSION:
            problem = f"the config has format version {number}, and this ipuopts reads up to {FORMAT_VERSION}"
            fix = "upgrade ipuopts, or move the application's own version under application_keys"
            raise _LaterFormat(problem, raw, fix=fix)
        if number < 1:
            raise self.refuse(raw)
        return number


class _Version(Option):
    def is_foreign(self, problem: Unreadable, in_arguments: bool) -> bool:
        return in_arguments or not isinstance(problem, _LaterFormat)


class _Mode(Option):
    def is_foreign(self, problem: Unreadable, in_arguments: bool) -> bool:
        """`mode: min` is the application's, and `mode: training` a mistake."""
        return (
            in_arguments
            or not isinstance(problem.node, str)
            or not nearest(problem.node, MODES)
            or len(problem.node) < 4
        )


extends = Option(
    List(Text("a preset, a file or an entry"), split=False),
    "What this config builds on; later ones win. A sibling entry beats a file, which beats a preset. A file is "
    "found from the folder of the file that names it.",
    role=META,
    top_level_only=True,
)
unset = Option(
    List(Text("a key")),
    "Keys to clear from what was inherited or tuned. Dots reach into maps.",
    default=(),
    role=META,
    accumulates=True,
)
mode = _Mode(
    Choice(*MODES),
    "Restricts the config to one mode, and takes its values as written.",
    role=META,
    shared="in arguments",
    top_level_only=True,
)
inference = Option(
    Section(SPELLED),
    "Values for inference alone, used exactly as written.",
    role=META,
    shared="everywhere",
    top_level_only=True,
)
tuning = Option(
    Choice(
        "standard",
        "reference",
        "none",
        also={"default": "standard", "off": "none", "false": "none", "true": "standard"},
    ),
    "Choices that fill what the config leaves unset. reference is exactly Graphcore's CNN trainer, which sums the "
    "outputs and leaves optimizer state out of checkpoints. With none, only what the config says is set.",
    default="standard",
    role=META,
)
dialect = Option(
    Choice(
        NATIVE,
        *"graphium poptorch_json optimum_trainer optimum poptorch_calls".split(),
        also={"huggingface": "optimum", "calls": "poptorch_calls", "poptorch": "poptorch_calls"},
    ),
    "The format of the source. It is inferred from the content, or from the name ipu_config.json.",
    role=META,
    top_level_only=True,
)
ignore = Option(
    List(Text("a rule name")),
    "Rules to silence, or all. It adds to what was inherited. Unreadable values and what PopTorch's setters refuse "
    "are never silenced.",
    default=(),
    role=META,
    shared="in arguments",
    accumulates=True,
)
run_dir = Option(
    Folder(), "Where `setup` saves the complete config and each rank's options.", role=META, top_level_only=True
)
version = _Version(
    _FormatVersion(), f"The format version of a saved config: {FORMAT_VERSION}.", role=META, top_level_only=True
)
application_keys = Option(
    PassedThrough(SPELLED),
    "Keys for the application alone, passed through unread even if they look like options: a list of their dotted "
    "paths, or a map that holds them.",
    role=META,
    top_level_only=True,
)
key_map = Option(
    Map(
        Text("a dotted path"),
        expected="a map of options to dotted paths",
        special={"application_keys": List(Text("a dotted path")), "derive": Choice(*APPLICATIONS)},
    ),
    "Where the application keeps each option, as a dotted path. Its entry application_keys lists paths that hold no "
    "option, and derive names an application whose code computes some.",
    role=META,
    top_level_only=True,
)

# Those of this topic that may stand under `inference`.
IN_SECTION = [name for name, one in list(globals().items()) if isinstance(one, Option) and not one.top_level_only]
