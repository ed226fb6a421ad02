"""The failing and the passing example of each rule that needs a model."""

import runpy

import pytest

torch = pytest.importorskip("torch")

from ipuopts import offline  # noqa: E402
from ipuopts.model import ops  # noqa: E402
from ipuopts.report.reference import example_lines  # noqa: E402
from ipuopts.rules.every import RULES  # noqa: E402
from ipuopts.rules.rule import MODEL  # noqa: E402
from ipuopts.trace.checking import check_model  # noqa: E402

RULES = {name: rule for name, rule in RULES.items() if rule.form == MODEL}


class Model(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.second = torch.nn.Linear(4, 4), torch.nn.Linear(4, 4)
        self.register_buffer("total", torch.zeros(4))

    def forward(self, x):
        return self.second(self.first(x))


class Poptorch:
    def __getattr__(self, name):
        return getattr(ops if name in ops.__all__ else offline, name)


def findings(rule, passing, path):
    path.write_text("\n".join(example_lines(rule, passing)))
    given = {"model": Model(), "options": offline.Options(), "inputs": torch.ones(2, 4)}
    try:
        names = runpy.run_path(str(path), dict(given, poptorch=Poptorch(), torch=torch, F=torch.nn.functional))
    except Exception as error:
        return error.diagnostics
    if "forward" in names:
        names["forward"].__globals__.update(names)  # runpy may clear them
        names["model"].forward = names["forward"].__get__(names["model"])
    found = check_model(
        names["model"], names["inputs"], names["options"], rule.mode or "inference", names.get("optimizer")
    )
    return [one for one in found if one.severity != "note"]


@pytest.mark.parametrize("rule", RULES.values(), ids=RULES)
def test_failing_example(rule, tmp_path):
    found = findings(rule, False, tmp_path / "example.py")
    assert [(one.rule, one.severity) for one in found] == [(rule.id, rule.severity)]
    assert found[0].file in (str(tmp_path / "example.py"), __file__)
    assert rule.doc


@pytest.mark.parametrize("rule", RULES.values(), ids=RULES)
def test_passing_example(rule, tmp_path):
    assert findings(rule, True, tmp_path / "example.py") == []
