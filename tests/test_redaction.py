"""Every secret here is made up."""

from argparse import Namespace
from pathlib import Path

import pytest

import ipuopts
from ipuopts.options import OPTIONS
from ipuopts.redaction import HIDDEN, hides_a_secret, without_secrets

NAMES = (
    "token hf_token HF_TOKEN hub-token use_auth_token accessToken neptune_token password db_password dbpassword "
    "db_pass pwd api_key apikey wandb_key WANDB_API_KEY aws_secret_access_key aws_access_key_id client_secret "
    "comet_key key credentials basic_auth github_pat slack_webhook_url"
)
HARMLESS = {
    "tokenizer": "bert-base-uncased",
    "max_tokens": 512,
    "pad_token": "PAD",
    "turn_token": "<|turn|>",
    "eos_token_id": 2,
    "special_tokens": ["a", "b"],
    "use_auth_token": True,
    "hf_token": None,
    "api_key": "",
    "text_key": "caption",
    "key_map": {"a": "b"},
    "password_file": "/run/pw",
    "author": "me",
    "bypass": "all",
    "task": "mask-language-modelling-of-long-texts",
    "repo": "ssh://git@example.invalid/a.git",
    "url": "https://example.invalid:8080/a@b?page=2&max_tokens=5",
    "data": Path("data/a@b"),
}


@pytest.mark.parametrize("name", NAMES.split())
def test_a_secret_is_known_by_its_name(name):
    assert without_secrets("FAKE1", name) == HIDDEN
    assert without_secrets({"a": [{name: "FAKE1", "b": 1}]}) == {"a": [{name: HIDDEN, "b": 1}]}


@pytest.mark.parametrize("name", HARMLESS)
def test_other_values_are_returned_themselves(name):
    assert without_secrets(HARMLESS[name], name) is HARMLESS[name]


def test_no_option_has_the_name_of_a_secret():
    assert [name for name in OPTIONS if without_secrets("Text1", name) != "Text1"] == []


@pytest.mark.parametrize(
    ("text", "secret"),
    [
        ("postgres://{}@db.invalid:5432/runs", "me:p@ss/word"),
        ("redis://{}@cache.invalid", ":FAKE"),
        ("git+https://{}@example.invalid/a.git", "FAKE"),
        ("https://example.invalid/a?page=2&X-Amz-Signature={}&b=1", "FAKE"),
        ("https://example.invalid/a?access_token={}", "FAKE"),
        ("host=db.invalid password={} port=1", "FAKE"),
        ("train.py --url=https://example.invalid?sig={} --epochs 2", "FAKE"),
        ("train.py --hf-token {} --epochs 2", "FAKE"),
        ('{{"api_key": "{}"}}', "FAKE"),
        ("Bearer {}", "FAKEFAKE"),
        ("use {} here", "hf_" + "FAKE" * 8),
    ],
)
def test_a_secret_is_known_by_its_place_in_a_text(text, secret):
    safe = without_secrets(text.format(secret), "note")
    assert safe == text.format(HIDDEN) == without_secrets(safe, "note")
    assert hides_a_secret({"a": [safe]})
    assert not hides_a_secret({"a": [text.format(secret)]})


def test_secrets_in_containers():
    assert without_secrets({"user": "me", "pin": "1"}, "credentials") == {"user": HIDDEN, "pin": HIDDEN}
    assert without_secrets(["a", "b"], "api_keys") == [HIDDEN, HIDDEN]
    assert without_secrets(Namespace(token="FAKE")) == f"Namespace(token='{HIDDEN}')"
    assert without_secrets(123456, "password") == HIDDEN
    assert without_secrets(["--token", "FAKE", "--token", "--fast", "x"]) == [
        "--token",
        HIDDEN,
        "--token",
        "--fast",
        "x",
    ]


def test_a_list_that_is_repeated_is_searched_once():
    value = ["https://me:FAKE@example.invalid"]
    for _ in range(30):
        value = [value] * 10
    safe = without_secrets(value)
    for _ in range(31):
        safe = safe[-1]
    assert safe == f"https://{HIDDEN}@example.invalid"


def test_a_notebooks_table_has_no_secret():
    values = {"replicas": 2, "data": "https://me:FAKE@example.invalid", "hf_token": "FAKE", "tokenizer": "bert"}
    table = ipuopts.load(values)._repr_html_()
    assert "FAKE" not in table
    assert "bert" in table
