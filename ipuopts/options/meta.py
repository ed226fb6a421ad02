"""About the config"""

from __future__ import annotations

from ipuopts.diagnostics import MODES
from ipuopts.options.dialects import DIALECTS
from ipuopts.options.schema.kinds import PATH, Choice, Int, List, Text
from ipuopts.options.schema.maps import SPELLED, Map
from ipuopts.options.schema.option import META, Option

FORMAT_VERSION = 1
IN_SECTION = ("unset", "ignore", "tuning")  # those of this topic that may stand under `inference`

extends = Option(
    List(Text("a preset, a file or an entry"), split=False),
    "What this config builds on; later ones win. A sibling entry beats a file, which beats a preset. A file is "
    "found from the folder of the file that names it.",
    role=META,
)
unset = Option(
    List(Text("a key")), "Keys to clear from what was inherited or tuned. Dots reach into maps.", default=(), role=META
)
mode = Option(Choice(*MODES), "Restricts the config to one mode, and takes its values as written.", role=META)
inference = Option(Map(SPELLED), "Values for inference alone. They are never dropped or raised.", role=META)
tuning = Option(
    Choice("reference", "none", also={"default": "reference", "off": "none", "false": "none", "true": "reference"}),
    "The reference builder's fixed choices. With none, only what the config says is set.",
    default="reference",
    role=META,
)
dialect = Option(
    Choice("native", *DIALECTS, also={alias: name for name, known in DIALECTS.items() for alias in known.aliases}),
    "The format of the source. It is inferred from the content, or from the name ipu_config.json.",
    role=META,
)
ignore = Option(
    List(Text("a rule name")),
    "Rules to silence, or all. It adds to what was inherited. Unreadable values and what PopTorch's setters refuse "
    "are never silenced.",
    default=(),
    role=META,
)
run_dir = Option(PATH, "Where `setup` saves the complete config and each rank's options.", role=META)
version = Option(Int(), f"The format version of a saved config: {FORMAT_VERSION}.", role=META)
application_keys = Option(
    Map(SPELLED), "Keys for the application alone, passed through unread even if they look like options.", role=META
)
