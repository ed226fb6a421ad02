"""The register with every rule in it. A check of a config alone does without those on models and scripts."""

from ipuopts.rules import traced  # noqa: F401  (importing a topic registers its rules)
from ipuopts.rules.rule import RULES

__all__ = ["RULES"]
