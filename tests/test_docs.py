"""The docs' examples run, and print what the docs say."""

import re
import shlex
import sys
from pathlib import Path

import generate
import pytest
import yaml
from conftest import ROOT

from ipuopts.rules.rule import NEEDS

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
LINKED = [*PAGES, ROOT / "CHANGELOG.md", ROOT / "CONTRIBUTING.md"]
BLOCK = re.compile(r'^```(\w+)(?: title="(.+)")?\n((?s:.*?))^```\n(?:\n```text\n((?s:.*?))^```\n)?', re.MULTILINE)


def assert_matches(actual, expected):
    pattern = "".join("(?:.*\n)*?" if line == "..." else re.escape(line) + "\n" for line in expected.splitlines())
    assert re.fullmatch(pattern, actual), f"the docs say:\n{expected}\nbut it prints:\n{actual}"


def patched(text, diff):
    old, new = ("".join(line[1:] for line in diff.splitlines(True) if line[0] == sign) for sign in "-+")
    assert text.count(old) == 1
    return text.replace(old, new)


def runs_something(page):
    return any(language in ("python", "console") for language, *_ in BLOCK.findall(page.read_text(encoding="utf-8")))


@pytest.mark.parametrize("page", list(filter(runs_something, PAGES)), ids=lambda page: page.name)
def test_examples(page, write, cli, warm_python, warm_workers, capsys, no_sdk, monkeypatch):
    text, scope = page.read_text(encoding="utf-8"), {"__name__": "docs"}
    for module in ("torch", "hydra", "transformers"):
        if re.search(rf"^\s*(import|from) (\w+, )*{module}\b|`{module}` installed", text, re.MULTILINE):
            pytest.importorskip(module)
    monkeypatch.setattr(sys, "path", [*sys.path, str(ROOT)])
    monkeypatch.setattr(sys, "argv", ["train.py"])
    for language, title, body, output in BLOCK.findall(text):
        if title and language == "diff":
            write(patched(Path(title).read_text(encoding="utf-8"), body), title)
        elif title:
            write(body, title)
        elif language == "python":
            exec(compile(body, str(page), "exec"), scope)
            assert_matches(capsys.readouterr().out, output)
        elif language == "console":
            for session in re.split(r"^\$ ", body, flags=re.MULTILINE)[1:]:
                command, _, expected = session.replace("\\\n", "").partition("\n")
                program, *argv = shlex.split(command)
                # `run` gives its whole process to the script.
                result = warm_python("-m", "ipuopts", *argv) if argv[0] == "run" else cli(*argv)
                assert program == "ipuopts"
                assert_matches(result.out + result.err, expected)


def test_the_fine_tuning_recipe_learns(write, warm_python):
    torch, transformers = pytest.importorskip("torch"), pytest.importorskip("transformers")
    for _, title, body, _ in BLOCK.findall((ROOT / "docs" / "recipes.md").read_text(encoding="utf-8")):
        if title:
            write(body, title)
    write("[PAD]\n[UNK]\n[CLS]\n[SEP]\n[MASK]\nvery\ngood\nbad\n", "tiny/vocab.txt")
    write('"very, very good",1\nbad,0\n' * 160, "train.csv")
    sizes = {"vocab_size": 8, "hidden_size": 16, "intermediate_size": 16, "num_attention_heads": 2}
    torch.manual_seed(0)
    config = transformers.BertConfig(num_hidden_layers=3, initializer_range=0.2, **sizes)
    transformers.BertModel(config).save_pretrained("tiny")

    flags = ["--config", "finetune.yaml", "--model", "tiny", "lr=0.02", "seed=0"]
    result = warm_python("-m", "ipuopts", "run", "finetune.py", *flags, HF_HUB_OFFLINE="1")
    assert result.status == 0, result.err
    tuned = transformers.BertForSequenceClassification.from_pretrained("finetuned").float()
    scores = tuned(torch.tensor([[2, 7, 3]])).logits, tuned(torch.tensor([[2, 5, 1, 5, 6, 3]])).logits
    assert [row.softmax(1)[0, label] > 0.75 for label, row in enumerate(scores)] == [True, True], result.out


@pytest.mark.parametrize("page", LINKED, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    links = re.findall(r"\]\((?!https?:)([^)#]+)", page.read_text(encoding="utf-8"))
    assert [link for link in links if not (page.parent / link).exists()] == []
    assert page.name == "README.md" or f"({page.relative_to(ROOT).as_posix()})" in PAGES[0].read_text()


def anchors(page):
    headings = re.findall(r"^#+ (.+)", BLOCK.sub("", page.read_text(encoding="utf-8")), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", LINKED, ids=lambda page: page.name)
def test_links_name_real_headings(page):
    links = re.findall(r"\]\((?!https?:)([^)#]*)#([^)]+)\)", page.read_text(encoding="utf-8"))
    assert [(path, name) for path, name in links if name not in anchors(page.parent / (path or page.name))] == []


def test_generated_files_are_current():
    stale = [path.name for path, text in generate.generated().items() if path.read_text(encoding="utf-8") != text]
    assert stale == [], "run `make docs`"


def test_the_counts_of_the_evidence():
    reported = 147 - len(NEEDS)
    assert f"{reported} are reported, and {len(NEEDS)} need" in (ROOT / "docs" / "evidence.md").read_text()


def test_the_hook_and_the_workflow_use_real_flags():
    from ipuopts.cli.parsers import parser_of

    (hook,) = yaml.safe_load((ROOT / ".pre-commit-hooks.yaml").read_text())
    workflow = re.findall(
        r"ipuopts ((?:check|compile) [^>\n]*)", (ROOT / "examples" / "github-actions.yml").read_text()
    )
    for line in [hook["entry"].partition(" ")[2] + " configs", *workflow]:
        command, *argv = line.split()
        # `compile` leaves what follows its first positional unparsed, since that may be a script.
        flags = [word for word in argv if word != "configs"]
        assert "configs" in argv
        parser_of(command).parse_args([*flags, "configs"])
    assert [bool(re.search(hook["files"], name)) for name in ("configs/a.yml", "ipu_config.json", "mkdocs.yml")] == [
        True,
        True,
        False,
    ]
