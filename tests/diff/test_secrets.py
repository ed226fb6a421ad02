"""Whatever prints a config, or two, prints no secret. All of these are made up."""

import pytest

import ipuopts

CONFIG = "replicas: 2\nhf_token: MADE_UP_{0}\ndata: https://me:MADE_UP_{0}@example.com/set\nmax_tokens: {0}\n"


@pytest.mark.parametrize(
    "command",
    [
        *(
            f"show a.yaml --set db_password=MADE_UP_3 --format {form}"
            for form in "text json yaml python poprun".split()
        ),
        "diff a.yaml b.yaml",
        "diff a.yaml b.yaml --format json",
        "scale a.yaml --ipus 1 --set db_password=MADE_UP_3",
    ],
)
def test_a_command_prints_none(command, cli, write):
    write(CONFIG.format(1), "a.yaml")
    write(CONFIG.format(2), "b.yaml")
    result = cli(*command.split())
    assert result.out and "MADE_UP" not in result.out + result.err


def test_a_function_returns_none(write):
    config = ipuopts.load(write(CONFIG.format(1)))
    assert "MADE_UP" not in ipuopts.dump(config) + ipuopts.describe(config) + repr(config)
    assert config.extra["hf_token"] == "MADE_UP_1"


def test_an_option_that_only_sounds_like_a_secret_is_kept():
    assert "TRAINING_FWD" in ipuopts.dump({"matmul_options": {"fullyConnectedPass": "TRAINING_FWD"}})


def test_two_secrets_differ_but_a_hidden_one_equals_any(write):
    first, second = write(CONFIG.format(1), "a.yaml"), write(CONFIG.format(2), "b.yaml")
    changes = {change.key: (change.old, change.new) for change in ipuopts.compare(first, second)}
    assert (changes["hf_token"], changes["max_tokens"]) == (("<hidden>", "<hidden>"), (1, 2))
    assert [change.key for change in ipuopts.compare(write(ipuopts.dump(first)), second)] == ["max_tokens"]
