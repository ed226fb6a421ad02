import warnings

import pytest
from records import build

import ipuopts
from ipuopts import offline
from ipuopts.builder import default_tuning


@pytest.fixture
def tuning_warnings(monkeypatch):
    monkeypatch.setattr(default_tuning, "has_warned", False)

    def tuning_warnings(action):
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            action()
        return [str(warning.message) for warning in caught if "tuning: standard" in str(warning.message)]

    return tuning_warnings


def test_standard_differs_from_reference_in_two_settings():
    reference, standard = (build({"replicas": 2, "tuning": name}).toDict() for name in ("reference", "standard"))
    assert (reference.pop("disableOptimizerStateTensorStreams"), reference.pop("output_mode")) == (True, 3)
    assert standard.pop("output_mode") == offline.OutputMode.Final
    assert standard == reference


def test_the_unchosen_default_stays_and_warns_once(tuning_warnings):
    config = {"gradient_accumulation": 8}
    (message,) = tuning_warnings(lambda: [build(config), build(config)])
    assert "momentum" in message
    assert "summed" in message
    assert build(config).toDict() == build(config, tuning="reference").toDict()


def test_the_warning_names_only_what_nobody_chose(tuning_warnings):
    (message,) = tuning_warnings(lambda: build({"output_mode": "sum"}))
    assert ("momentum" in message, "summed" in message) == (True, False)


@pytest.mark.parametrize(
    "action",
    [
        lambda: build({"tuning": "reference"}),
        lambda: build({"tuning": "standard"}),
        lambda: build({"output_mode": "sum", "save_optimizer_state": False}),
        lambda: build({"unset": ["output_mode"], "popart": {"disableOptimizerStateTensorStreams": True}}),
        lambda: build({"extends": "resnet50", "replicas": 4}),
        lambda: build(ipuopts.parse_args(argv=["--tuning", "reference"])),
        lambda: build({"replicas": 2}, "inference"),
        lambda: ipuopts.train_settings({"replicas": 2}, offline.Options()),
    ],
)
def test_a_choice_is_not_warned_of(action, tuning_warnings):
    assert tuning_warnings(action) == []


@pytest.mark.parametrize(
    "config, note", [({}, "optimizer-state-not-saved"), ({"tuning": "standard"}, "stable-norm-differs")]
)
def test_check_has_one_note_about_tuning(config, note):
    assert [found.rule for found in ipuopts.check({"replicas": 2, **config})] == [note]
