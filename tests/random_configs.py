"""Seeded configs that are rich in faults: the rules' failing examples, mixed."""

from ipuopts.config.loading import OVERRIDE, Loader
from ipuopts.rules.every import RULES
from ipuopts.rules.rule import CONFIG
from ipuopts.sources.yaml_tree import parse_value
from ipuopts.values import thaw

EXAMPLES = [rule.bad for rule in RULES.values() if rule.check and rule.form == CONFIG and rule.environment is None]
COUNTS = {
    "replicas": [1, 2, 3, 4, 6, 16, 48, 96],
    "ipus_per_replica": [1, 2, 3, 4, 8],
    "gradient_accumulation": [1, 2, 7, 16],
    "global_batch_size": [10, 64, 1000],
    "num_io_tiles": [0, 31, 32],
    "system": ["pod4", "pod16", "c600"],
    "inference.replicas": [1, 3],
    "inference.device_iterations": [1, 2],
    "inference.num_io_tiles": [7],
    "extends": ["resnet50", "bert-large"],
}


def random_config(rng, most_examples=3):
    """Return a config by flat key, so that a fix is applied by changing one key."""
    config = {}
    for example in rng.sample(EXAMPLES, rng.randint(0, most_examples)):
        config.update(parse_value("{" + example + "}", OVERRIDE))
    config.update({key: rng.choice(COUNTS[key]) for key in rng.sample(sorted(COUNTS), rng.randint(0, 3))})
    parent = {"extends": config.pop("extends")} if "extends" in config else {}
    return {**parent, **thaw(dict(Loader().load(config).given))}
