"""What users have saved keeps opening. The files in saved/ were written by each release, and never change."""

import json
import pickle
from pathlib import Path

import pytest
from records import build, differences

import ipuopts

HERE = Path(__file__).parent
RELEASES = [HERE / "saved" / name for name in ("release-1.0.0", "release-1.1.0", "release-2.0.0")]
CASES = [
    pytest.param(folder, name, options, id=f"{folder.name}-{name}")
    for folder in RELEASES
    for name, options in json.loads((folder / "options.json").read_text()).items()
]


def unpickled(path):
    return pickle.loads(path.read_bytes())


@pytest.mark.parametrize("folder, name, options", CASES)
def test_a_config_in_each_saved_form_gives_the_options_that_it_gave_then(folder, name, options):
    forms = {**unpickled(folder / "configs.pickle")[name], "dump": folder / "dumps" / f"{name}.yaml"}
    if (folder / "runs" / name).exists():
        forms["run folder"] = folder / "runs" / name / "config.yaml"
    for form, source in forms.items():
        for mode, expected in options.items():
            assert differences(expected, build(source, mode)) == [], (form, mode)


@pytest.mark.parametrize("folder", RELEASES, ids=lambda folder: folder.name)
def test_saved_findings_options_and_maps_are_whole(folder):
    saved, held = unpickled(folder / "others.pickle"), json.loads((folder / "others.json").read_text())
    assert as_json([found.to_dict() for found in saved["diagnostics"]]) == held["diagnostics"]
    assert str(saved["error"]) == held["error"]
    assert differences(held["options"], saved["options"]) == []
    assert saved["origin"].to_dict() == held["origin"]
    assert as_json(dict(saved["map"])) == held["map"]
    changes = [[change.key, change.old, change.new, change.recompiles] for change in saved.get("changes", ())]
    assert as_json(changes) == held.get("changes", [])


@pytest.mark.parametrize("folder", RELEASES[1:], ids=lambda folder: folder.name)
def test_a_saved_prepared_model_keeps_its_stages_its_checkpoint_and_its_cast(folder):
    torch = pytest.importorskip("torch")
    model = torch.load(folder / "model.pt", weights_only=False)
    layout = {"stage_ipus": [0, 1, 0], "auto_stage": "auto_increment", "device_iterations": 3, "mode": "inference"}
    assert ipuopts.check_model(model, torch.ones(1, 2), layout, "inference") == []
    assert model.to("meta")(torch.ones(1, 2, device="meta")).dtype == torch.float16
    ipuopts.prepare_model(model, {"layers_per_ipu": [4]})
    assert not any(layer._forward_hooks or layer._forward_pre_hooks for layer in model)


@pytest.mark.parametrize("mode", ["train", "inference"])
@pytest.mark.parametrize("file", ["config.yaml", "config.pickle"])
def test_format_version_1_loads_to_the_same_options(file, mode):
    folder = HERE / "saved" / "version-1"
    config = pickle.loads((folder / file).read_bytes()) if file.endswith("pickle") else ipuopts.load(folder / file)
    assert differences(json.loads((folder / "options.json").read_text())[mode], build(config, mode)) == []
    assert config.extra == {"epochs": 90, "lr_schedule": "cosine", "steps": [30, 60], "replicaz": "1e-4"}


def test_a_saved_rank_still_compares(cli):
    assert cli("diff", HERE / "saved" / "version-1").out == "Compared 1 rank: no differences.\n"


def as_json(value):
    return json.loads(json.dumps(value))


@pytest.fixture
def checkpoint():
    """What release 1.0.0 pickled, as torch.save does, and what it held then."""
    folder = HERE / "saved" / "version-1"
    return pickle.loads((folder / "checkpoint.pickle").read_bytes()), json.loads(
        (folder / "checkpoint.json").read_text()
    )


def test_pickled_arguments_build_the_same_options(checkpoint):
    saved, held = checkpoint
    args = saved["args"]
    assert as_json({name: value for name, value in vars(args).items() if value is not None}) == held["args"]
    assert as_json(build(args).toDict()) == held["options of args"]
    assert ipuopts.load(args).origin("gradient_accumulation").line == 2
    args.device_iterations = 16
    assert build(pickle.loads(pickle.dumps(args))).device_iterations == 16


def test_a_pickled_config_and_its_parts_are_whole(checkpoint):
    saved, held = checkpoint
    config = saved["config"]
    assert config.to_dict() == {**held["config"], "tuning": "reference"}
    assert config.extra == saved["extra"] == {"epochs": 90, "schedule": {"steps": [30, 60]}, "amp": 0.2}
    assert (config.popart, config.execution_stages) == (saved["popart map"], saved["stages"])
    assert (
        config.origin("replicas") == saved["origin"] == ipuopts.Origin("file", "train.yml", 3, 21, "replication_factor")
    )
    assert config.for_mode("inference") == saved["inference config"]
    assert [found.rule for found in config.diagnostics] == ["ambiguous-key"]


def test_pickled_findings_are_whole(checkpoint):
    saved, held = checkpoint
    assert as_json([found.to_dict() for found in saved["diagnostics"]]) == held["diagnostics"]
    assert str(saved["error"]) == "\n".join(map(str, saved["error"].diagnostics)) == held["error"]
    assert str(saved["warning"]) == str(saved["warning"].diagnostic) == held["warning"]


@pytest.mark.parametrize("name", ["options", "phased options"])
def test_pickled_offline_options_are_whole_and_usable(checkpoint, name):
    saved, held = checkpoint
    options = saved[name]
    assert as_json(options.toDict()) == held[name]
    options.outputMode(saved["enum"]).TensorLocations.setActivationLocation(saved["location"])
    options._Popart.set("autoRecomputation", int(saved["popart enum"]))
    config = ipuopts.from_options(options.clone(), "train")
    assert (config.output_mode, config.activation_location) == ("sum", {"on_chip": False})
    assert len(config.execution_stages) + len(config.execution_phases) == (4 if name == "options" else 2)


@pytest.mark.parametrize("part", ["config.yaml", "config", "args"])
def test_what_release_1_1_saved_keeps_its_options_and_its_placement(part, cli):
    folder = HERE / "saved" / "version-1-placement"
    saved = {**pickle.loads((folder / "checkpoint.pickle").read_bytes()), "config.yaml": folder / "config.yaml"}
    config = ipuopts.load(saved[part])
    for mode, options in json.loads((folder / "options.json").read_text()).items():
        assert differences(options, build(config, mode)) == []
    assert (config.layer_modules, config.pinned_modules) == (("encoder.layer.*",), {"lm_head": 0})
    assert config.checkpoint_modules == ("encoder.layer.*", "!encoder.layer.11")
    assert (config.tuning, config.stages, config.total_ipus) == ("standard", 5, 8)
    assert (config.extra["epochs"], config.extra["schedule"]) == (3, {"accum": 16, "steps": [30, 60]})
    assert cli("diff", folder).out == "Compared 1 rank: no differences.\n"


def test_a_key_that_release_1_0_left_to_the_script_stays_the_scripts():
    saved, held = unpickled(RELEASES[0] / "others.pickle"), json.loads((RELEASES[0] / "others.json").read_text())
    again = pickle.loads(pickle.dumps(saved["args"]))
    for source in (saved["args"], saved["config"], again):
        assert ipuopts.load(source).extra == held["extra"] == {"grad_accum": 4, "epochs": 3, "layer_modules": "x"}
        assert differences(held["options of args"]["train"], build(source)) == []


@pytest.mark.parametrize("folder, name, options", CASES)
def test_a_migrated_config_saves_again_to_the_same_options(folder, name, options, write):
    config = unpickled(folder / "configs.pickle")[name]["config"]
    for source in (pickle.loads(pickle.dumps(config)), write(ipuopts.dump(config))):
        assert [differences(options[mode], build(source, mode)) for mode in options] == [[], []]


def test_a_run_folder_that_kept_the_spelling_default_keeps_its_meaning(write):
    assert ipuopts.load(write("version: 1\ntuning: default\n")).tuning == "reference"
    assert ipuopts.load(write("tuning: default\n")).tuning == "standard"


def test_an_applications_own_version_migrates_nothing(write):
    assert ipuopts.load(write("version: 1\nreplicas: 2\n")).tuning == "standard"
