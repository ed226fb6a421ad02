"""Find the modules that a config's names stand for.

In a model with the module `bert.encoder.layer.3`, these all name it:

    bert.encoder.layer.3    bert/encoder/layer/3    encoder.layer.3    layer.*

A name may leave out the start of a path, so that it still holds once the model is wrapped with its loss.
"""

from __future__ import annotations

from fnmatch import fnmatchcase
from typing import Iterable, Sequence

from ipuopts.config import Config
from ipuopts.diagnostics import ERROR, Diagnostic
from ipuopts.model.outline import Outline, Part
from ipuopts.options.pipeline import CHECKPOINTS, LAYER_MODULES, PINS, SPLITS, THE_LAYERS
from ipuopts.wording import nearest, shown

_LEAVE_OUT = "!"


def matches(outline: Outline, name: str) -> list[Part]:
    """Return the modules whose paths end as the name does. Where some are nested deeper, the outermost win."""
    pattern = name.replace("/", ".").split(".")
    found = []
    for part in outline.parts[1:]:
        end = part.name.split(".")[-len(pattern) :]
        if len(end) == len(pattern) and all(map(fnmatchcase, end, pattern)):
            found.append(part)
    least_depth = min((part.name.count(".") for part in found), default=0)
    return [part for part in found if part.name.count(".") == least_depth]


def called_modules(outline: Outline, name: str) -> list[Part]:
    """Return the matches, with a container such as `ModuleList` standing for its items."""
    return [item for part in matches(outline, name) for item in _items(outline, part)]


def selected(outline: Outline, names: Iterable[str], layers: Sequence[Part] = ()) -> list[Part]:
    """Return the modules of a list of names, in that order. `layers` are what `<layers>` stands for.

    A name that starts with `!` takes its matches out again.
    """
    chosen: dict[str, Part] = {}
    for name in names:
        bare = name.lstrip(_LEAVE_OUT)
        for part in layers if bare == THE_LAYERS else called_modules(outline, bare):
            if name.startswith(_LEAVE_OUT):
                chosen.pop(part.name, None)
            else:
                chosen[part.name] = part
    return list(chosen.values())


def unmatched_names(outline: Outline, config: Config) -> list[Diagnostic]:
    """Return an error for each name in one mode's config that stands for no module."""
    named = [(key, key, name) for key in (SPLITS, LAYER_MODULES, CHECKPOINTS) for name in config.given.get(key, ())]
    named += [(PINS, f"{PINS}.{name}", name) for name in config.pinned_modules]
    problems = []
    for option, key, name in named:
        bare = name.lstrip(_LEAVE_OUT) if option in (LAYER_MODULES, CHECKPOINTS) else name
        is_the_layers = (option, bare) == (CHECKPOINTS, THE_LAYERS) and (outline.block_lists or config.layer_modules)
        if not is_the_layers and not called_modules(outline, bare):
            message = f"{option} names {shown(name)}, which is no module of the model{_hint(outline, bare)}"
            problems.append(Diagnostic.at(config.origin(key), "invalid-value", ERROR, message, key))
    return problems


def is_for_another_model(unmatched: Diagnostic, config: Config) -> bool:
    """Say whether a name is a preset's. Its batch and options also serve models that name their modules otherwise."""
    return unmatched.key != SPLITS and config.origin(str(unmatched.key)).label == "preset"


def _items(outline: Outline, part: Part) -> list[Part]:
    if part.is_called:
        return [part]
    children = [child for child in outline.parts[1:] if child.name.rpartition(".")[0] == part.name]
    return [item for child in children for item in _items(outline, child)]


def _hint(outline: Outline, name: str) -> str:
    """Offer the nearest name that is written as this one is: as short, and with `*` for numbers if it has one."""
    dotted = name.replace("/", ".")
    paths = [part.name.split(".") for part in outline.parts[1:]]
    if "*" in dotted:
        paths = [["*" if word.isdecimal() else word for word in path] for path in paths]
    ends = [path[-(dotted.count(".") + 1) :] for path in paths]
    match = nearest(dotted, {".".join(path): None for path in (*paths, *ends)})
    if match:
        return f"; did you mean {match.replace('.', '/') if '/' in name else match}?"
    return f"; its top-level modules are {shown([path[0] for path in paths if len(path) == 1])}"
