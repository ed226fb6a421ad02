"""About the config"""

from __future__ import annotations

from typing import Iterator

from ipuopts.diagnostics import MODES
from ipuopts.options.dialects import APPLICATIONS, DIALECTS
from ipuopts.options.maps import POPART
from ipuopts.options.schema.kinds import Choice, Int, Kind, List, Text, Unreadable
from ipuopts.options.schema.maps import SPELLED, Map, PassedThrough, Section
from ipuopts.options.schema.option import META, Option
from ipuopts.options.schema.paths import Folder
from ipuopts.wording import nearest, shown, suggestion

FORMAT_VERSION = 2


class _Key(Text):
    """A config key in any spelling, read as the flat key that a config stores."""

    def parse(self, raw: object) -> str:
        from ipuopts.options.names import canonical_key  # it needs every option, and so this module

        return canonical_key(super().parse(raw))


class _Unset(Option):
    def objections(self, value: tuple[str, ...]) -> Iterator[Unreadable]:
        for key in value:
            hint = _hint_for_misspelt(key)
            if hint:
                yield Unreadable(f"names {shown(key)}, which is no key{hint}", rule="unknown-key-typo")


def _hint_for_misspelt(key: str) -> str:
    """Any name may be one of the application's keys, so only a near miss or an unknown PopART key is a fault."""
    from ipuopts.options import OPTIONS
    from ipuopts.options.names import near_miss

    head, _, entry = key.partition(".")
    if head == inference.name and entry:
        head, _, entry = entry.partition(".")
    if head == "popart" and entry:
        if any(name.startswith(entry) or entry.startswith(name + ".") for name in POPART.known):
            return ""
        return suggestion(entry, POPART.known) or "; see `ipuopts explain popart`"
    return suggestion(head, OPTIONS) if head not in OPTIONS and near_miss(head) else ""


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


class _Tuning(Option):
    """An application may have its own `--tuning standard`, which it still finds in `.extra`."""

    def passes_through(self, value: str, in_arguments: bool) -> bool:
        return in_arguments and value == "standard"


class _Mode(Option):
    def is_foreign(self, problem: Unreadable, in_arguments: bool) -> bool:
        """`mode: min` is the application's, and `mode: training` a mistake."""
        return (
            in_arguments
            or not isinstance(problem.node, str)
            or not nearest(problem.node, MODES)
            or len(problem.node) < 4
        )


class _KeyMap(Map):
    """Each key names an option, and each value is a dotted path."""

    expected = "a map of options to dotted paths"

    def kind_of(self, key: str) -> Kind:
        from ipuopts.options import OPTIONS
        from ipuopts.options.names import named_by, near_miss

        name = key[len("inference.") :] if key.startswith("inference.") else key
        if key in self.special or named_by(name):
            return super().kind_of(key)
        rule = "unknown-key-typo" if near_miss(name) else None
        raise Unreadable(f"names no option{suggestion(name, OPTIONS)}", rule=rule)


extends = Option(
    List(Text("a preset, a file or an entry"), split=False),
    "What this config builds on; later ones win. A sibling entry beats a file, which beats a preset. A file is "
    "found from the folder of the file that names it.",
    role=META,
    top_level_only=True,
)
unset = _Unset(
    List(_Key("a key")),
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
tuning = _Tuning(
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
    shared="in arguments",
)
dialect = Option(
    Choice("native", *DIALECTS, also={alias: name for name, known in DIALECTS.items() for alias in known.aliases}),
    "The format of the source. It is inferred from the content, or from the name ipu_config.json.",
    role=META,
    shared="in arguments",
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
    "Keys for the application alone, passed through unread even if they look like options.",
    role=META,
    top_level_only=True,
)
key_map = Option(
    _KeyMap(
        Text("a dotted path"),
        special={"application_keys": List(Text("a dotted path")), "derive": Choice(*APPLICATIONS)},
    ),
    "Where the application keeps each option, as a dotted path. Its entry application_keys lists paths that hold no "
    "option, and derive names an application whose code computes some.",
    role=META,
    top_level_only=True,
    also_extra=True,
)

# Those of this topic that may stand under `inference`.
IN_SECTION = [name for name, one in list(globals().items()) if isinstance(one, Option) and not one.top_level_only]
