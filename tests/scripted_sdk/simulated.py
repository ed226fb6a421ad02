"""Simulated compilers, each with hidden limits, for the tests and the benchmark of `compile --search`.

They are made up. They only share with Poplar what its guide says: a lower proportion needs less temporary memory and
more code, and the error names one tile.
"""

import random
from dataclasses import dataclass, field

import ipuopts
from ipuopts.compile import failures, target
from ipuopts.compile.results import Result
from ipuopts.compile.search import Search

TILE, TILES = 638976, 1472
PIPELINE = {
    "mode": "train",
    "layers_per_ipu": [3, 3, 3, 3],
    "replicas": 4,
    "micro_batch_size": 8,
    "gradient_accumulation": 16,
    "optimizer": "adamw",
    "precision": "16.16",
}
ONE_IPU = {key: value for key, value in PIPELINE.items() if key != "layers_per_ipu"}


def proportion_of(config, ipu):
    shares = config.available_memory_proportion
    if not shares:
        return 0.6
    return shares[ipu if len(shares) > 1 else 0] if isinstance(shares, tuple) else shares.get(f"IPU{ipu}", 0.6)


@dataclass
class Compiler:
    """`curves` has, for each IPU that can be full, its overshoot at a proportion before any other lever is pulled."""

    source: dict
    curves: dict
    gains: dict = field(default_factory=dict)  # what each lever frees, as a share of a tile
    gives_figures: bool = True

    def overshoot(self, config, ipu):
        gains, layers = self.gains, self.source.get("layers_per_ipu")
        state = 1 if config.offload_optimizer else 0.75 if config.enable_optimizer_rts else 0
        return (
            self.curves[ipu](proportion_of(config, ipu))
            - gains.get("state", 0) * state
            - gains.get("exchange", 0) * (config.exchange_memory_target == "memory")
            - gains.get("recompute", 0) * bool(config.recompute_mode == "auto" or config.checkpoint_modules)
            - gains.get("layer", 0) * (layers[ipu] - config.layers_per_ipu[ipu] if layers else 0)
            - gains.get("samples", 0) * (1 - config.micro_batch_size / self.source["micro_batch_size"])
            - gains.get("half", 0) * config.half_partial
        )

    def error(self, config):
        over, ipu = max((self.overshoot(config, ipu), ipu) for ipu in self.curves)
        if over <= 0:
            return None
        if not self.gives_figures:
            return "Out of memory: Cannot fit all variable data onto one or more tiles."
        used = TILE + 1 + int(TILE * over)
        return f"Out of memory on tile {ipu * TILES + 9}: {used} bytes used but tiles only have {TILE} bytes of memory"

    def compile(self, changes):
        config = target.offline_config(ipuopts.load({**self.source, **changes}).for_mode("train"))
        error = self.error(config)
        return config, Result("compiled") if error is None else failures.classify(error, True)


def search(compiler, at_once=1, budget=30, **keywords):
    """Return the changes that compile, or None, and each round's trials."""
    state, rounds = Search(**keywords), []
    while trials := state.next_trials(min(at_once, budget - sum(map(len, rounds)))):
        rounds.append(trials)
        for trial in trials:
            trial.config, trial.result = compiler.compile(trial.changes)
            state.record(trial)
        if sum(map(len, rounds)) >= budget:
            break
    return (dict(state.best.changes) if state.has_found else None), rounds


def slope(rng):
    """It fits below a limit."""
    limit, steepness = rng.uniform(0.07, 0.55), rng.uniform(0.1, 1)
    return lambda share: (share - limit) * steepness


def valley(rng):
    """It fits only in a window: temporaries grow above it, and code below."""
    middle, width, up, down = rng.uniform(0.12, 0.5), rng.uniform(0.03, 0.08), rng.uniform(0.2, 1), rng.uniform(0.2, 2)
    return lambda share: max((share - middle - width) * up, (middle - width - share) * down)


def rough(rng):
    """A slope in steps of 0.05, each up to 2% of a tile off the line."""
    limit, steepness = rng.uniform(0.15, 0.5), rng.uniform(0.3, 1)
    noise = [rng.uniform(-0.02, 0.02) for _ in range(21)]
    return lambda share: (round(share * 20) / 20 - limit) * steepness + noise[round(share * 20)]


def window(rng):
    """It fits only in a window, and the overshoot outside says nothing of where that is."""
    low, over = rng.uniform(0.05, 0.35), rng.uniform(0.01, 0.4)
    return lambda share: -1 if low <= share <= low + 0.11 else over


CURVES = (slope, valley, rough, window)


def one_proportion(curve, seed):
    rng = random.Random(seed)
    return Compiler(PIPELINE, {rng.randrange(4): curve(rng)})


def several_proportions(seed):
    rng = random.Random(seed)
    return Compiler(PIPELINE, {ipu: rng.choice(CURVES[:3])(rng) for ipu in rng.sample(range(4), rng.randint(2, 4))})


def other_levers(seed):
    """No proportion is enough, and all levers together are."""
    rng = random.Random(seed)
    source = rng.choice([PIPELINE, ONE_IPU])
    gains = {name: rng.uniform(0.05, 0.3) for name in ("state", "recompute", "samples")}
    floor, steepness = rng.uniform(0.1, 0.8) * sum(gains.values()), rng.uniform(0.05, 0.5)
    ipu = rng.randrange(4) if source is PIPELINE else 0
    curves = {ipu: lambda share: floor + abs(share - 0.15) * steepness}
    return Compiler(source, curves, {**gains, "exchange": 0.01, "layer": 0.05})
