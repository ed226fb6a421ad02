"""The verdict on each recorded line is that of PopTorch's own front end, on whichever torch the tests run."""

import csv
from pathlib import Path

import pytest

import ipuopts

torch = pytest.importorskip("torch")


from torch import nn  # noqa: E402
from torch.nn import functional as F  # noqa: E402

from ipuopts import offline  # noqa: E402
from ipuopts.model import ops  # noqa: E402
from tests.model.one_liners import OneLiner  # noqa: E402

pytestmark = pytest.mark.filterwarnings("ignore")

with (Path(__file__).parent.parent / "recorded" / "front-end.tsv").open(newline="") as file:
    RECORDS = list(csv.DictReader(file, delimiter="\t", quoting=csv.QUOTE_NONE))
X = torch.ones(2, 4)


def findings(model, inputs=X, mode="inference", **config):
    found = ipuopts.check_model(model, inputs, {"tuning": "none", **config}, mode)
    return [one for one in found if one.severity != "note"]


def findings_on(line, mode="inference"):
    model = OneLiner(line, ops).train(mode == "train")
    return findings(model, model.inputs, mode)


def lines_and_rules(function, inputs=X):
    return sorted((one.line - function.__code__.co_firstlineno, one.rule) for one in findings(function, inputs))


@pytest.mark.parametrize("verdict", ["accepted", "refused", "refused later"])
def test_recorded_verdicts(verdict):
    records = [record for record in RECORDS if record["verdict"] == verdict]
    assert records
    assert all(bool(record["rules"]) != (verdict == "accepted") for record in records)
    ours = {}
    for record in records:
        errors = {one.rule for one in findings_on(record["line"], record["mode"]) if one.severity == "error"}
        ours[record["line"]] = " ".join(sorted(errors))
    assert ours == {record["line"]: record["rules"] for record in records}


def test_one_trace_finds_each_refusal_at_its_line():
    def forward(x):
        assert not x.isnan().any()
        x = x[...] / x.std()
        print(x)
        x = x.cummax(1)[0] * x.max().item()
        rows = x[x.sum(1) > 0]
        return rows.repeat_interleave(2, 0).diagonal()

    assert lines_and_rules(forward) == [
        (1, "value-read-on-host"),
        (2, "op-form-unsupported"),
        (2, "op-unsupported"),
        (3, "value-read-on-host"),
        (4, "op-unsupported"),
        (4, "value-read-on-host"),
        (5, "dynamic-output-shape"),
        (6, "dynamic-output-shape"),
        (6, "op-unsupported"),
    ]


def test_a_loop_on_a_value_ends():
    def forward(x):
        while not x.sum() > 0:
            x = x + 1
        return x

    assert lines_and_rules(forward) == [(1, "value-read-on-host")]


def test_what_follows_from_a_guess_is_not_the_models_fault():
    def forward(x):
        return x.view(x.long().sum().item(), 3)

    assert lines_and_rules(forward) == [(1, "value-read-on-host")]


def test_the_ops_before_a_fault_of_the_models_are_judged():
    def forward(x):
        x = x.tril()
        return x @ x

    assert lines_and_rules(forward) == [(1, "op-unsupported"), (2, "model-not-traced")]


def test_code_that_insists_on_int64_is_refused_and_the_rest_is_seen():
    def forward(labels):
        assert labels.dtype == torch.long
        return labels.tril()

    assert lines_and_rules(forward, X.long()) == [(1, "needs-64-bits"), (2, "op-unsupported")]


def test_a_fault_of_the_models_is_not_put_down_to_int64():
    def forward(labels):
        return labels.view(3)

    assert lines_and_rules(forward, X.long()) == [(1, "model-not-traced")]


def test_mixed_types_name_the_tensor_that_lacks_its_cast():
    class Positioned(nn.Linear):
        def forward(self, x):
            positions = torch.zeros(4)
            return F.linear((x + positions).relu(), self.weight, self.bias)

    [found] = findings(Positioned(4, 4).half(), X.half())
    line = Positioned.forward.__code__.co_firstlineno
    assert (found.rule, found.line) == ("mixed-types", line + 2)
    assert found.fixes == (f"cast the result of zeros at {__file__}:{line + 1} with .to(torch.float16)",)


@pytest.mark.parametrize(
    ("line", "fix"),
    [
        ("f32[2, 4].std()", "std(dim=(0, 1))"),
        ("f32[4, 4].diagonal()", "x[..., i, i]"),
        ("f32[2, 4].repeat_interleave(3, dim=1)", "output_size=12"),
        ("F.huber_loss(f32[4], f32[4])", "smooth_l1_loss"),
        ("nn.Linear(4, 4)(f16[2, 4])", "the input tensors with .to(torch.float32)"),
    ],
)
def test_an_everyday_refusal_has_its_rewrite(line, fix):
    [found] = findings_on(line)
    assert fix in found.fixes[0]


@pytest.mark.parametrize(
    ("line", "is_lost"),
    [
        ("h = torch.zeros(2, 4); h[:, 1:] = f32[2, 3]; h", True),
        ("F.pad(f32[1, 2, 4], (1, 1), 'circular')", True),
        ("torch.diag_embed(f32[4])", True),
        ("h = f32[2, 4] * 0; h[:, 1:] = f32[2, 3]; h", False),
        ("h = torch.zeros(2, 4); h[:, 1:] = 1; h + f32[4]", False),
        ("h = torch.zeros(2, 4); h += f32[4]; h", False),
    ],
)
def test_a_write_into_part_of_a_constant_is_lost(line, is_lost):
    assert [one.rule for one in findings_on(line)] == ["write-into-constant"] * is_lost


class Marked(torch.Tensor):
    pass


def test_a_subclass_may_be_made_on_the_cpu_but_not_of_a_tensor_on_the_ipu():
    assert findings(lambda x: x + len(Marked([1.0, 2.0]))) == []
    assert [one.rule for one in findings(lambda x: x.as_subclass(Marked) + 1)] == ["op-unsupported"]
    assert "__new__" not in vars(Marked)
    assert type(X.as_subclass(Marked) + Marked([1.0])) is Marked


def test_bert_passes_with_any_release_of_transformers():
    kind = pytest.importorskip("transformers").BertModel
    model = kind(kind.config_class(num_hidden_layers=1, hidden_size=24, vocab_size=32)).eval()
    assert findings(model, {"input_ids": X.long(), "attention_mask": X.long()}) == []


def test_a_module_with_buffers_may_not_have_two_names():
    norm = nn.BatchNorm1d(4)
    assert [one.rule for one in findings(nn.Sequential(norm, norm))] == ["buffer-shared"]


def test_a_sparse_buffer_is_refused():
    model = nn.Identity()
    model.register_buffer("adjacency", torch.eye(2).to_sparse())
    assert [one.rule for one in findings(model)] == ["input-dtype-unsupported"]


def test_under_optimum_a_fix_has_its_names_and_its_own_choices_are_no_warnings():
    optim = pytest.importorskip("ipuopts.optim")
    model = nn.Sequential(nn.Linear(4, 4), ops.BeginBlock(nn.Linear(4, 4), ipu_id=1))
    model.register_forward_hook(lambda _, __, result: ops.identity_loss(result, "sum"))
    arguments = model, X, offline.Options(), "train", optim.AdamW(model.parameters(), bias_correction=False)
    trainer = {"check": ipuopts.check_model}
    exec(compile("def train(*given): return check(*given)", "/clone/optimum/graphcore/trainer.py", "exec"), trainer)

    [error] = [one for one in trainer["train"](*arguments) if one.severity != "note"]
    assert (error.rule, error.file) == ("pipeline-accumulation-too-small", __file__)
    assert error.fixes[0] == "gradient_accumulation_steps: 3"
    assert "options." not in " ".join(error.fixes)
    assert {one.severity for one in ipuopts.check_model(*arguments)} >= {"error", "warning"}


def test_a_fix_for_an_ipu_config_has_optimums_names(tmp_path):
    path = tmp_path / "ipu_config.json"
    path.write_text('{"layers_per_ipu": [1, 1]}')
    [error] = [one for one in ipuopts.check(path, mode="train") if one.severity == "error"]
    assert error.fixes[0] == "gradient_accumulation_steps: 3"
    assert "execution" not in " ".join(error.fixes)
