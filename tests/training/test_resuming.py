"""A saved config reproduces its run, and holds no secret. Every secret here is made up."""

import argparse
import os
import random
import shutil
from pathlib import Path

import pytest

import ipuopts

pytestmark = pytest.mark.filterwarnings("error::ipuopts.ConfigWarning")
SAVED = "run/config.yaml"


@pytest.fixture
def script(write):
    """Run a script that has these flags, with these defaults, and that changes its arguments so."""

    def script(line, change=lambda args: None, **defaults):
        parser = argparse.ArgumentParser()
        for name, default in defaults.items():
            details = default if isinstance(default, dict) else {"default": default}
            details = {"type": int, **details} if isinstance(default, int) else details
            parser.add_argument("--" + name.replace("_", "-"), **details)
        args = ipuopts.parse_args(parser, [*line.split(), "ignore=[distributed-without-cache]"])
        change(args)
        ipuopts.setup(args)
        return args

    return script


def values(args):
    return {name: value for name, value in vars(args).items() if name not in ("config", "version", "tuning")}


def scale(args):
    args.lr *= args.replicas


CHANGES = {
    "an option": scale,
    "the script's own": lambda args: setattr(args, "warm", args.warm * 2),
    "a count that was not given": lambda args: setattr(args, "device_iterations", args.device_iterations * 2),
    "a list in place": lambda args: args.tags.append("more"),
    "an option taken away": lambda args: vars(args).update(warm=args.warm + args.weight_decay, weight_decay=None),
    "a drawn seed": lambda args: setattr(args, "seed", args.seed or random.randrange(1, 10**9)),
    "a drawn name": lambda args: setattr(args, "title", args.title or str(random.random())),
}


@pytest.mark.parametrize("change", CHANGES.values(), ids=CHANGES)
def test_a_change_of_the_scripts_applies_once(change, script):
    def run(line):
        tags, shape = {"nargs": "*", "default": ["a"]}, {"nargs": 2, "type": int, "default": (3, 4)}
        return values(script(line, change, warm=5, seed=0, title=None, tags=tags, shape=shape))

    first = run("--run-dir run lr=0.1 replicas=4 weight_decay=0.5")
    saved = {path: path.read_text() for path in Path("run").iterdir()}
    assert run(f"--config {SAVED}") == first
    assert {path: path.read_text() for path in Path("run").iterdir()} == saved
    assert run(f"--config {SAVED} --run-dir next") == run("--config next/config.yaml") == {**first, "run_dir": "next"}
    assert (ipuopts.load(SAVED).lr, ipuopts.load(SAVED).extra["warm"]) == (first["lr"], first["warm"])


def test_what_is_given_anew_is_changed_by_the_script(script, write):
    script("--run-dir run lr=0.5 replicas=4", scale)
    assert script(f"--config {SAVED} lr=2", scale).lr == 8
    assert script(f"--config {write(f'extends: {SAVED}')}", scale).lr == 2
    Path(SAVED).write_text(Path(SAVED).read_text().replace("\nlr: 2.0\n", "\nlr: 3\n"))
    assert script(f"--config {SAVED}", scale).lr == 12


def test_a_run_that_comes_out_otherwise_is_told(script):
    script("--run-dir run lr=0.5 replicas=4", scale)
    with pytest.warns(ipuopts.ConfigWarning, match=r"saved run had lr: 2.0, and this one has lr: 1.0"):
        script(f"--config {SAVED} replicas=2", scale)


def test_a_damaged_note_is_refused(script, capsys):
    script("--run-dir run lr=0.5 replicas=4", scale)
    Path(SAVED).write_text(Path(SAVED).read_text()[:-9])
    with pytest.raises(SystemExit):
        script(f"--config {SAVED}", scale)
    assert "is damaged" in capsys.readouterr().err


def test_defaults_that_have_changed_since_do_not_count(script):
    def run(line, warm, weights):
        args = script(line, warm=warm, weights={"type": lambda text: text.split(","), "default": weights})
        return args.warm, args.weights

    assert run("--run-dir run", 5, "a,b") == run(f"--config {SAVED}", 9, "c") == (5, ["a", "b"])


def test_each_rank_keeps_what_is_its_own(script, monkeypatch):
    def run(line, rank, warm):
        for name, number in (("WORLD_SIZE", 2), ("RANK", rank), ("LOCAL_RANK", rank)):
            monkeypatch.setenv(name, str(number))
        args = script(line, local_rank=rank, shard=f"part-{10 + rank}", warm=warm, lora_rank=8)
        return args.local_rank, args.shard, args.warm, args.lora_rank

    first = [run("--run-dir run --lora-rank 0", rank, 5) for rank in (0, 1)]
    assert (
        [run(f"--config {SAVED}", rank, 9) for rank in (0, 1)] == first == [(0, "part-10", 5, 0), (1, "part-11", 5, 0)]
    )
    with pytest.warns(ipuopts.ConfigWarning, match="saved run had shard: part-10, and this one has shard: part-11"):
        assert run(f"--config {shutil.copy(SAVED, 'alone.yaml')}", 1, 5) == first[1]


def test_the_first_ranks_number_is_never_handed_on(script, write):
    old = write("version: 1\ntuning: standard\napplication_keys:\n  local_rank: 0\n  rank: 4\n")
    args = script(f"--config {old}", local_rank=1, rank=2)
    assert (args.local_rank, args.rank) == (1, 4)


URL = "https://me:FAKE@example.invalid/data"


def test_a_run_folder_holds_no_secret(script, cli):
    def change(args):
        args.command, args.hf_token = "train.py --db-password FAKE", args.hf_token.strip()

    line = f"--run-dir run --db-password FAKE --mirror {URL} data={URL} --tokenizer bert"
    args = script(line, change, hf_token="FAKE ", db_password=None, mirror=None, tokenizer=None, max_tokens=7)
    ipuopts.setup({"run_dir": "run", "wandb": {"api_key": "FAKE"}}, evaluation=True)
    texts = [Path("run", name).read_text() for name in os.listdir("run")]
    assert (args.db_password, len(texts)) == ("FAKE", 4)
    assert [text for text in texts if "FAKE" in text] == []
    with pytest.warns(ipuopts.ConfigWarning, match="held a secret"):
        extra = ipuopts.load(SAVED).extra
    assert (extra["tokenizer"], extra["max_tokens"]) == ("bert", 7)


def test_resuming_takes_a_secret_from_where_it_is_given_now(script):
    script(f"--run-dir run --db-password FAKE --mirror {URL}", hf_token="FAKE", db_password=None, mirror=None)
    with pytest.warns(ipuopts.ConfigWarning) as caught:
        args = script(f"--config {SAVED} --db-password NEW", hf_token="OTHER", db_password=None, mirror=URL)
    assert ["the secret that mirror was given" in str(one.message) for one in caught] == [True]
    assert (args.hf_token, args.db_password, args.mirror) == ("OTHER", "NEW", URL)
    assert sorted(os.listdir("run")) == ["config.yaml", "rank-0.train.json"]


@pytest.mark.parametrize(
    ("line", "way_out"),
    [("--hf-token FAKE", "--hf-token"), (f"--mirror {URL}", "--mirror"), (f"data={URL}", "data=VALUE")],
)
def test_resuming_asks_for_a_secret_that_it_lacks(line, way_out, script, capsys):
    flags = {"hf_token": None, "mirror": "https://example.invalid/other"}
    script(f"--run-dir run {line}", **flags)
    with pytest.raises(SystemExit):
        script(f"--config {SAVED}", **flags)
    assert f"give it again, with {way_out}" in capsys.readouterr().err


def test_the_help_is_short_unless_all_is_asked_for(script, capsys):
    texts = []
    for flag in ("--help", "--help-all"):
        with pytest.raises(SystemExit):
            script(flag, warm=5)
        texts.append(capsys.readouterr().out)
    assert len(texts[0].splitlines()) < 25 and "--warm" in texts[0] and "--help-all" in texts[0]
    assert ["--no-half-partial" in text for text in texts] == [False, True]
