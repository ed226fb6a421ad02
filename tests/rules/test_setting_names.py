"""A rule names settings by strings, and a misspelt one would only make it silent. So every name must be known."""

import ast
import re
from pathlib import Path

import pytest

import ipuopts
from ipuopts.options import OPTIONS
from ipuopts.options.memory import LOCATION_FIELDS
from ipuopts.rules import job
from ipuopts.rules.every import RULES
from ipuopts.sdk import vocabulary
from ipuopts.sdk.popart_keys import ENUMS, KEYS
from ipuopts.sdk.settings import TYPES

PACKAGE = Path(ipuopts.__file__).parent
TOPICS = {Path(rule.check.__code__.co_filename) for rule in RULES.values() if rule.check and rule.needs == "options"}
MODULES = sorted({*TOPICS, Path(job.__file__), PACKAGE / "compile" / "levers.py"})

SETTINGS = {*OPTIONS, *KEYS, *TYPES, *LOCATION_FIELDS, *LOCATION_FIELDS.values(), *ENUMS}
ENTRIES = {*vocabulary.MATMUL, *vocabulary.LSTM, *vocabulary.CONVOLUTION, *vocabulary.ENGINE}
CHOICES = {name for option in OPTIONS.values() for name in getattr(option.kind, "names", ())}
MEMBERS = {member for members in ENUMS.values() for member in members}
# Values, nouns of messages and an application's key: the single words in rules that name no setting.
WORDS = set(
    """and or even odd inputs outputs list layout replica IPU stage proportion integer true half float fifo greedy
    random full cellAndTanh exe_cache ipu1 ipu2 ipu21 activation minElements
    nan false preset script arguments shared_cache checkpoint_output_dir gradient velocity g""".split()
)
KNOWN = {part for name in SETTINGS | ENTRIES | CHOICES | MEMBERS | WORDS for part in name.split(".")}


def names_in(source):
    """Yield each string that is one word or a dotted name, outside the rule's own declaration."""
    tree = ast.parse(source)
    declarations = [
        node
        for node in ast.walk(tree)
        if isinstance(node, ast.Call) and getattr(node.func, "id", "") in ("rule", "Rule")
    ]
    prose = {id(argument) for node in declarations for argument in node.args}
    prose |= {id(keyword.value) for node in declarations for keyword in node.keywords if keyword.arg != "on"}
    prose |= {id(node.value) for node in ast.walk(tree) if isinstance(node, ast.Expr)}
    for node in ast.walk(tree):
        if isinstance(node, ast.Constant) and isinstance(node.value, str) and id(node) not in prose:
            # What starts with an underscore ends a name, and what has capitals alone is a variable's.
            if re.fullmatch(r"\.?[A-Za-z][\w.]*", node.value) and not node.value.isupper():
                yield node.value


def unknown_in(source):
    return sorted({name for name in names_in(source) if not KNOWN.issuperset(filter(None, name.split(".")))})


@pytest.mark.parametrize("path", MODULES, ids=lambda path: path.stem)
def test_every_name_is_known(path):
    assert unknown_in(path.read_text()) == []


@pytest.mark.parametrize(
    "source, misspelt",
    [
        ('settings.popart.get("enablePipelinig")', "enablePipelinig"),
        ('"ipu_ids" in settings.poptorch', "ipu_ids"),
        ('for flag in ("useHostCopyOps", "virtualGraphMod"): pass', "virtualGraphMod"),
        ('Finding("a message", "replica_count")', "replica_count"),
        ('set_key(f"popar.{flag}", False)', "popar."),
        ('rule("an-id", ERROR, on="cachepath", bad="x")', "cachepath"),
    ],
)
def test_a_misspelling_is_caught_wherever_it_stands(source, misspelt):
    assert unknown_in(source) == [misspelt]
