"""Where a config puts each part of a model. `prepare_model` marks that on the model, and `fit` counts by it.

For BERT with `layers_per_ipu: [0, 6, 6]` and `stage_ipus: [0, 1, 2, 0]`:

    placement = place(outline, config, layout)
    placement.before    # {"encoder.layer.0": 1, ..., "encoder.layer.11": 2}
    placement.after     # {"encoder.layer.11": 0}, since what follows the blocks is on the last stage

As with `poptorch.BeginBlock`, a mark lasts until the forward pass comes to the next one.
"""

from __future__ import annotations

from typing import Iterable, Iterator, Mapping, NamedTuple, Sequence

from ipuopts.config import Config
from ipuopts.diagnostics import ERROR, ConfigError, Diagnostic
from ipuopts.model import names
from ipuopts.model.outline import Outline, Part, Step, is_inside
from ipuopts.options.pipeline import EXPLICIT_STAGES, LAYER_MODULES, LAYERS, PINS, SPLITS, divided_stages
from ipuopts.sdk.layout import Layout, Seat
from ipuopts.wording import counted, listed, shown


class Placement(NamedTuple):
    """The marks that a config asks for, by module name."""

    before: Mapping[str, int]
    """The IPU that each module starts a block on."""
    after: Mapping[str, int]
    """The IPU of a block that starts as the module returns."""
    checkpoints: tuple[str, ...] = ()
    """The modules whose outputs are kept for recomputation."""

    @property
    def has_blocks(self) -> bool:
        return bool(self.before or self.after)

    def seats(self, steps: Iterable[Step]) -> list[Seat]:
        """Follow a forward pass. A module that is called again goes back to its stage, as under AutoIncrement."""
        marks = {"enter": self.before, "leave": self.after}
        opened: dict[tuple[str, str], Seat] = {}
        seat, seats = Seat(0, 0), []
        for step in steps:
            ipu = marks.get(step.kind, {}).get(step.module)
            if ipu is not None:
                seat = opened.setdefault((step.kind, step.module), Seat(len(opened) + 1, ipu))
            seats.append(seat)
        return seats


def split_key(config: Config) -> str | None:
    """Return the key that divides the model, if one does."""
    if config.pipeline_splits:
        return SPLITS
    return LAYERS if config.layers_per_ipu else None


def place(outline: Outline, config: Config, layout: Layout) -> Placement:
    """Resolve one mode's config against a model. Raises `ConfigError` where the two do not match.

    A pin, checkpoint or layer name that matches nothing is passed over: `names.unmatched_names` reports those.
    """
    pins, blocks = pinned(outline, config), layer_blocks(outline, config, layout)
    kept = names.selected(outline, config.checkpoint_modules, blocks)
    checkpoints = tuple(dict.fromkeys(part.identity for part in kept))
    key = split_key(config)
    if key is None or not _has_stages_for(key, config, layout):
        return Placement(pins, {}, checkpoints)

    after = {}
    if key == SPLITS:
        starts = split_modules(outline, config)
        marked = list(zip(starts, divided_ipus(config, layout, len(starts) + 1)[1:]))
    else:
        counts = layer_counts(blocks, config, layout)
        ipus = divided_ipus(config, layout, len(counts))
        marked = list(zip(blocks, [ipu for ipu, count in zip(ipus, counts) for _ in range(count)]))
        tail = tail_ipu(outline, blocks, pins, layout, ipus) if blocks else None
        if tail is not None and tail != marked[-1][1]:
            after[blocks[-1].identity] = tail
    before = {"": layout.path[0]} if layout.path[0] else {}
    for part, ipu in marked:
        if before.setdefault(part.identity, ipu) != ipu:
            message = (
                f"{part.name} is the same module as {part.identity}, so {key} cannot put the two on different IPUs"
            )
            raise _conflict(config, key, message)
    if len(layout.path) == 1 and not before.get("") and not pins:
        return Placement({}, {}, checkpoints)  # all is on IPU 0 with no mark
    return Placement({**before, **pins}, after, checkpoints)


def pinned(outline: Outline, config: Config) -> dict[str, int]:
    """Return the IPU of each pinned module."""
    pins = config.pinned_modules.items()
    return {part.identity: ipu for name, ipu in pins for part in names.called_modules(outline, name)}


def divided_ipus(config: Config, layout: Layout, count: int) -> list[int]:
    """Return the IPUs of the `count` stages that `layers_per_ipu` or `pipeline_splits` make."""
    return [layout.path[stage] for stage in divided_stages(config.given, layout.path, count)]


def tail_ipu(
    outline: Outline, blocks: Sequence[Part], pins: Mapping[str, int], layout: Layout, divided: Sequence[int]
) -> int | None:
    """Return the IPU of what follows the last block, which is that of the last stage.

    None leaves it with that block, since a pinned module starts the last stage: GPT-2's head does, after its last norm.
    """
    last = divided[-1] if layout.key == PINS else layout.path[-1]
    later = outline.parts[outline.parts.index(blocks[-1]) + 1 :]
    return None if any(pins.get(part.identity) == last for part in later) else last


def _has_stages_for(key: str, config: Config, layout: Layout) -> bool:
    """Explicit stages name blocks that the model's own code opens, so their count may be any."""
    stages = len(layout.path)
    stated = len(config.pipeline_splits) + 1 if key == SPLITS else len(config.layers_per_ipu)
    may_have_more = key == LAYERS or bool(config.pinned_modules)
    if stated == stages or (stated < stages and may_have_more):
        return True
    if layout.key in EXPLICIT_STAGES:
        return False
    raise _conflict(config, key, f"{key} makes {counted(stated, 'stage')}, but {layout.key} has {stages}")


def split_modules(outline: Outline, config: Config) -> list[Part]:
    """Return the module that each of `pipeline_splits` starts a stage at."""
    starts: list[Part] = []
    for position, name in enumerate(config.pipeline_splits):
        found = [part.name for part in names.matches(outline, name)]
        if len(found) > 1:
            message = f"{SPLITS} names {shown(name)}, which could be any of {shown(found)}"
            raise _conflict(config, SPLITS, message, "give more of the module's path")
        if not names.called_modules(outline, name):
            raise ConfigError([found for found in names.unmatched_names(outline, config) if found.key == SPLITS])
        start = names.called_modules(outline, name)[0]
        if start in starts:
            raise _conflict(config, SPLITS, f"{SPLITS} names {shown(name)} twice", "name each module once")
        if starts and _must_run_first(start.name, starts[-1].name):
            raise wrong_order(config, position)
        starts.append(start)
    return starts


def wrong_order(config: Config, position: int) -> ConfigError:
    """Return the error for one of `pipeline_splits` that runs before the one that precedes it."""
    earlier, later = config.pipeline_splits[position - 1 : position + 1]
    message = f"{SPLITS} names {shown(later)} after {shown(earlier)}, but the model runs it before"
    return _conflict(config, SPLITS, message, "name the modules in the order in which they run")


def _must_run_first(name: str, other: str) -> bool:
    """Without a trace, only nesting and the numbers in a list say in which order two modules run."""
    for mine, theirs in zip(name.split("."), other.split(".")):
        if mine != theirs:
            return mine.isdecimal() and theirs.isdecimal() and int(mine) < int(theirs)
    return is_inside(other, name)


def layer_blocks(outline: Outline, config: Config, layout: Layout) -> list[Part]:
    """Return the blocks that `layers_per_ipu` divides: those of `layer_modules`, or else of all the model's lists."""
    named = names.selected(outline, config.layer_modules)
    if named:
        return named
    counts = stated_counts(config, layout)
    chosen = [name for blocks in outline.block_lists for name in blocks]
    # Counts that add up to the longest list alone mean that list: the others may be a stem or a head.
    if counts and "auto" not in counts and len(chosen) != sum(map(int, counts)) == len(outline.longest_list):
        chosen = list(outline.longest_list)
    parts = {part.name: part for part in outline.parts}
    return [parts[name] for name in chosen]


def layer_counts(blocks: Sequence[Part], config: Config, layout: Layout) -> list[int]:
    """Return `layers_per_ipu` as whole numbers."""
    stated = stated_counts(config, layout)
    counts = [0 if item == "auto" else int(item) for item in stated]
    autos = [stage for stage, item in enumerate(stated) if item == "auto"]
    placed = sum(counts)
    if not blocks and (placed or len(layout.path) > 1):
        message = f"{LAYERS} divides repeated blocks, and the model has none"
        raise _conflict(config, LAYERS, message, f"name the blocks in {LAYER_MODULES}, or use {SPLITS}")
    if placed > len(blocks) or (placed < len(blocks) and not autos):
        message = f"{LAYERS} places {counted(placed, 'block')}, but the model has {described(blocks)}"
        fix = f"counts that add up to {len(blocks)}, or name the blocks in {LAYER_MODULES}"
        raise _conflict(config, LAYERS, message, fix)
    share, rest = divmod(len(blocks) - placed, len(autos) or 1)
    for index, stage in enumerate(reversed(autos)):
        leftover = rest * (index == 0) if config.leftover_layers == "last" else index < rest
        counts[stage] = share + leftover
    return counts


def stated_counts(config: Config, layout: Layout) -> list[int | str]:
    """Return `layers_per_ipu`, with a single count repeated for each of `ipus_per_replica`."""
    items: list[int | str] = list(config.layers_per_ipu)
    if len(items) == 1:
        items *= min(config.given.get("ipus_per_replica", 1), len(layout.path))
    return items


def described(blocks: Sequence[Part]) -> str:
    """Return "12 blocks in encoder.block and decoder.block"."""
    holders = dict.fromkeys(part.name.rpartition(".")[0] or "the model itself" for part in blocks)
    return f"{counted(len(blocks), 'block')} in {listed(holders)}"


def split_weights(steps: Sequence[Step], seats: Sequence[Seat]) -> Iterator[tuple[str, str, int]]:
    """Yield each module that reads a parameter of another IPU, with that parameter and its IPU."""
    homes: dict[str, int] = {}
    reported = set()
    for step, seat in zip(steps, seats):
        for name in step.parameters:
            if homes.setdefault(name, seat.ipu) != seat.ipu and step.module not in reported:
                reported.add(step.module)
                yield step.module, name, homes[name]


def _conflict(config: Config, key: str, message: str, fix: str = "") -> ConfigError:
    return ConfigError([Diagnostic.at(config.origin(key), "layout-conflict", ERROR, message, key, fix)])
