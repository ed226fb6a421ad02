import pickle
import sys
from types import SimpleNamespace

import pytest

import ipuopts
from ipuopts.diagnostics import Diagnostic, Origin, fixes_of
from ipuopts.fixes import SetKey, advice, remove_keys, rename_key, set_key, unset_keys


@pytest.fixture
def diagnostic():
    return ipuopts.check({"ipus_per_replica": 4, "gradient_accumulation_steps": 2}, "train")[0]


def test_a_diagnostic_refuses_every_change(diagnostic):
    with pytest.raises(TypeError, match="sevrity"):
        diagnostic.replace(sevrity="note")
    with pytest.raises(AttributeError):
        del diagnostic.key
    with pytest.raises(AttributeError):
        diagnostic.key = "replicas"
    assert diagnostic.key == "gradient_accumulation"


def test_fixes_are_data_inside_and_text_outside(diagnostic):
    changed = diagnostic.replace(severity="note")
    assert fixes_of(changed)[0].steps == (SetKey("gradient_accumulation", 7, "gradient_accumulation_steps"),)
    assert changed.fixes[:2] == ("gradient_accumulation_steps: 7", "execution: sharded")
    assert {type(text) for text in changed.to_dict()["fixes"]} == {str}
    assert diagnostic.replace(fixes=("do this",)).help[-1] == "fix: do this"
    assert pickle.loads(pickle.dumps(diagnostic)) == diagnostic


@pytest.mark.parametrize(
    "fix, text",
    [
        (set_key("stage_ipus", list(range(20))), f"stage_ipus: {list(range(20))}"),
        (set_key("half_partial", False) + remove_keys("a", "b"), "half_partial: false and remove a and remove b"),
        (unset_keys("a", "b"), "unset: [a, b]"),
        (rename_key("replics", "replicas"), "rename it to replicas"),
        (advice("use a larger system"), "use a larger system"),
    ],
)
def test_how_a_fix_reads(fix, text):
    assert str(fix) == text


def test_in_a_jupyter_kernel_a_finding_names_its_cell_as_the_tracebacks_do(monkeypatch):
    cells = {"ipykernel_7/327.py": ("Cell", "In[9]")}
    shell = SimpleNamespace(compile=SimpleNamespace(format_code_name=cells.get))
    monkeypatch.setitem(sys.modules, "IPython", SimpleNamespace(get_ipython=lambda: shell))
    for file, shown in ("ipykernel_7/327.py", "Cell In[9]:3"), ("model.py", "model.py:3"):
        place = Origin("script", file, 3)
        assert str(place) == shown
        assert str(Diagnostic.at(place, "a-rule", "error", "wrong")) == f"{shown}: error: wrong [a-rule]"
