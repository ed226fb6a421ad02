"""Options in an application's own file: sections, picked maps, key maps, and what goes unread."""

import pickle
import sys
from argparse import ArgumentParser, Namespace

import pytest
from records import rules

import ipuopts
from ipuopts import ConfigError, check, load
from ipuopts.config import loading, translating


def errors(source, **overrides):
    return [found for found in check(source, **overrides) if found.severity == "error"]


@pytest.mark.parametrize("name", ["ipu", "IPU", "IPU_options", "ipuopts", "popTorch", "IPUConfig", "my-ipu-setup"])
def test_a_section_that_says_ipu_fills_what_the_top_level_leaves_unset(name, write):
    file = write(f"title: x\nreplicas: 2\nrun:\n  {name}:\n    replicas: 8\n    DEVICE_ITERATIONS: 3\n    workers: 1")
    config = load(file)
    assert config.to_dict() == {"replicas": 2, "device_iterations": 3}
    assert (config.origin("device_iterations").line, config.origin("device_iterations").column) == (6, 24)
    assert config.extra["run"] == {name: {"replicas": 8, "DEVICE_ITERATIONS": 3, "workers": 1}}
    assert rules(file) == []


@pytest.mark.parametrize(
    "text",
    [
        "model: {depth: 3}\nipu: {device_iterations: 4, inference: {device_iterations: 64}}",
        "ipu: {training: {device_iterations: 4}, validation: {device_iterations: 64}}\nname: x",
        "train: {ipu: {device_iterations: 4}}\neval: {ipu: {device_iterations: 64}}",
        "run: {name: a, ipu: {device_iterations: 4}}\nmodel: {name: b, eval: {ipu: {device_iterations: 64}}}",
        "device_iterations: 4\ninference: {ipu: {device_iterations: 64}}",
        "ipu.device_iterations: 4\nipu_inference: {device_iterations: 64}",
    ],
)
def test_a_section_for_inference_stays_out_of_training(text, write):
    config = load(write(text))
    assert [config.for_mode(mode).device_iterations for mode in config.modes] == [4, 64]


def test_a_section_may_extend_and_be_overridden(write):
    file = write("name: x\nipu: {extends: resnet50, replicas: 8, version: 2}")
    assert load(file).to_dict() == load("resnet50", replicas=8).to_dict()
    assert load(file, **{"ipu.replicas": 4}).replicas == 4


def test_a_section_of_setter_names_is_read(write):
    assert (
        load(write("name: x\npoptorch: {deviceIterations: 4, Training.gradientAccumulation: 2}")).samples_per_step == 8
    )


@pytest.mark.parametrize(
    "text, path",
    [
        ("validation: {device_iterations: 64}", "validation"),
        ("a: {b: [{layers_per_ipu: [2, 2]}]}", "a.b.0"),
        ("cfg: {Training: {gradientAccumulation: 4}}", "cfg.Training"),
        ("cfg: {deviceIterations: 4}", "cfg"),
        ("execution: {gradient_accumulation: 4}", "execution"),
        ("ipu: {NUM_LOCALREPLICA: 4}", "ipu"),
        ("ipu_small: {device_iterations: 4}\nipu_large: {device_iterations: 8}", "ipu_small"),
    ],
)
def test_unread_options_fail_a_check_and_a_build(text, path, write, cli):
    file = write(f"replicas: 2\n{text}")
    found = errors(file)[0]
    assert (found.rule, found.line) == ("nested-options", 2)
    assert f"{file}:{path}" in str(found) and "key_map" in str(found)
    assert cli("show", file).status == cli("check", file).status == 1
    with pytest.raises(ConfigError, match="went unread"):
        ipuopts.build_train_options(file, backend="offline")
    assert errors(file, application_keys=[one.key for one in errors(file)]) == []
    assert errors(file, ignore="nested-options") == []


@pytest.mark.parametrize(
    "text",
    [
        "logging: {profile: true, patterns: [a]}\ndata: {batch_size: 4, seed: 1}",
        "trainer: {replicas: 2}",
        "shared: &shared {device_iterations: 2}\n<<: *shared\ndevice_iterations: 4",
        "optimizer: {kind: lion}\nexecution: {threads: 2}\nprofile: {every: 3}\nmode: min\ninference: true",
        "trainer: {device_iterations: 8}\nkey_map: {application_keys: [trainer]}",
    ],
)
def test_what_is_plainly_the_applications_passes(text, write):
    assert rules(write(f"replicas: 2\n{text}")) == []


@pytest.mark.parametrize("line", ["mode: infrence", "device_iterations: {train: 4}", "ipu: {replicas: 4.5}"])
def test_a_mistake_is_not_taken_for_the_applications(line, write):
    assert rules(write(f"seed: 1\n{line}")) == ["invalid-value"]


def test_a_word_that_is_none_of_ours_may_be_the_applications(write):
    assert rules(write("seed: 1\nexecution: local\nprofile: production")) == ["unread-value"] * 2
    assert rules("config.yaml", application_keys="execution profile") == []
    assert rules(write("seed: 1\nexecution: serial\nprofile: ture")) == ["invalid-value"] * 2


def test_a_file_of_which_nothing_is_read_is_refused(write):
    with pytest.raises(ConfigError, match=r"config\.yaml:chip"):
        load(write("label: x\nchip: {replicas: 6}"))


def test_a_dotted_path_picks_any_map(write, cli):
    file = write("name: x\ncluster:\n  v1.5: {replicas: 8}\n  small: {extends: v1.5, seed: 1}\n  notes: {a: 1}")
    assert load(f"{file}:cluster.v1.5").replicas == 8
    assert load(f"{file}:cluster.small").to_dict() == {"replicas": 8, "seed": 1}
    assert load({"extends": f"{file}:cluster.v1.5"}).replicas == 8
    assert [cli("check", f"{file}:{path}").status for path in ("cluster.notes", "cluster.big", "name")] == [1, 2, 2]


def test_sections_are_not_counted_as_configs(write, cli):
    assert rules(write("constants: {seed: 9}\nloader: {workers: 2}")) == ["no-ipu-options"]
    assert (
        rules(write("model: {layers_per_ipu: [2, 2]}\ntrainer: {gradient_accumulation: 1}")) == ["nested-options"] * 2
    )
    assert "Checked 2 configs" in cli("check", write("a: {replicas: 2}\nb: {replicas: 4}\nlog: {level: 1}")).out
    assert "Checked 3 configs" in cli("check", write("a: {seed: 2}\nb: {extends: a}\nc: {replicas: 2}")).out
    assert "Checked 2 configs" in cli("check", write("ipu: {replicas: 2}\ncpu: {replicas: 1}")).out


KEYS = "key_map: {layers_per_ipu: split, gradient_accumulation: schedule.accum}\n"
APP = "split: [2, 2, 2, 2]\nschedule:\n  accum: 4\n"


@pytest.mark.parametrize(
    "text, overrides",
    [
        (APP + KEYS, {}),
        (APP + "extends: keys.yaml", {}),
        (APP, {"extends": "keys.yaml"}),
        (APP, {"key_map": {"layers_per_ipu": "split"}, "key_map.gradient_accumulation": "schedule.accum"}),
        ("small:\n  split: [2, 2, 2, 2]\n  schedule: {accum: 4}\n" + KEYS, {}),
        (
            "small:\n  split: [2, 2, 2, 2]\n  schedule: {accum: 4}\nbig: {schedule: {accum: 9}}",
            {"extends": "keys.yaml"},
        ),
    ],
)
def test_a_key_map_finds_a_fault_at_its_line(text, overrides, write):
    write(KEYS, "keys.yaml")
    (found,) = errors(write(text), **overrides)
    assert (found.rule, found.file, found.line) == ("pipeline-accumulation-too-small", "config.yaml", 3)


def test_a_key_map_reaches_parents_overrides_objects_and_configs(write):
    write(KEYS, "keys.yaml")
    write(APP, "app.yaml")
    config = load(write("extends: [app.yaml, keys.yaml]"))
    assert config.to_dict() == {"gradient_accumulation": 4, "layers_per_ipu": [2, 2, 2, 2]}
    assert config.extra["schedule"] == {"accum": 4}
    assert load(write(ipuopts.dump(config), "dump.yaml")) == config == pickle.loads(pickle.dumps(config))
    assert load("config.yaml", **{"schedule.accum": 9}).gradient_accumulation == 9
    args = Namespace(split=[1, 1], schedule=Namespace(accum=3))
    assert load(args, extends="keys.yaml").to_dict() == load(load(args), extends="keys.yaml").to_dict() != {}


def test_a_mapped_path_beats_the_plain_reading_but_not_the_options_own_name():
    source = {"batch_size": 64, "pipeline": [1, 1], "n": 2, "replicas": 4, "eval": {"steps": 8}}
    paths = {"global_batch_size": "batch_size", "layers_per_ipu": "pipeline", "replicas": "n"}
    config = load(source, key_map={**paths, "inference": {"device_iterations": "eval.steps"}})
    assert (config.micro_batch_size, config.gradient_accumulation, config.replicas) == (1, 16, 4)
    assert (config.inference, config.diagnostics) == ({"device_iterations": 8}, ())


def test_faults_of_a_key_map(write):
    assert rules(write(KEYS)) == []
    assert rules(write("steps: 4\nkey_map: {device_iterations: step}"), "error") == ["key-map-dead-end"]
    assert rules(write("steps: 4\nkey_map: {device_iterations: loops}"), "warning") == ["key-map-dead-end"]
    assert [found.line for found in errors(write("key_map: {device_iterations: steps}\nsteps: many"))] == [2]
    assert "did you mean device_iterations" in str(errors(write("steps: 4\nkey_map: {device_iteration: steps}"))[0])


@pytest.mark.parametrize("value", [3, ["a"], {"old": "new"}, {"a": {"b": 1}}])
def test_an_applications_own_key_map_has_to_be_named(value):
    assert rules({"replicas": 2, "key_map": value}) == ["unread-value"]
    assert load({"replicas": 2, "key_map": value}, application_keys=["key_map"]).extra == {"key_map": value}


def test_a_script_takes_a_file_with_a_section_and_a_key_map(write):
    file = write("ipu: {replicas: 2}\nsteps: 4\nkey_map: {device_iterations: steps}\ngrad_accum: 3")
    parser = ArgumentParser()
    parser.add_argument("--grad-accum", type=int, default=1)
    args = ipuopts.parse_args(parser, ["--config", file])
    assert (args.replicas, args.device_iterations, args.grad_accum, args.gradient_accumulation) == (2, 4, 3, 3)
    assert load(ipuopts.parse_args(parser, ["--config", file, "--grad-accum", "5"])).gradient_accumulation == 5


UNRELATED = {
    "deploy.yaml": "kind: Deployment\nspec:\n  replicas: 3",
    "latin.json": '{"name": "caf\u00e9", "profile": "x", "version": 3}'.encode("latin-1"),
    "large.json": b'{"data": "' + b"x" * 17 * 2**20 + b'"}',
    "vocabulary.json": str({**{f"w{n}": n for n in range(3000)}, "replicas": 7, "version": 9}).replace("'", '"'),
    "tsconfig.json": '{"extends": "@tsconfig/node16", "compilerOptions": {}}',
    "cloud.yaml": "profile: production\ntuning: optuna",
    "sweep.yaml": "method: grid\nparameters: {batch: {values: [{device_iterations: 2}]}}",
    "pyproject.toml": '[project]\nname = "x"',
}


@pytest.mark.parametrize("name", UNRELATED)
def test_a_folder_is_not_failed_by_another_tools_file(name, write, cli):
    write("replicas: 2", "conf/flat.yaml")
    write(UNRELATED[name], f"conf/{name}")
    result = cli("check", "conf", "--strict")
    assert (result.status, "Checked 1 config " in result.out) == (0, True)


@pytest.mark.parametrize(
    "name, text",
    [
        ("deep.yaml", "label: x\nchip: {replicas: 6, gradient_accumulation: 2}"),
        ("mapped.yaml", "label: x\nchip: {n: 3}\nkey_map: {replicas: chip.n}"),
        ("calls.yaml", "label: x\nsteps: [deviceIterations(4)]"),
        ("latin.json", '{"name": "caf\u00e9", "a": {"device_iterations": 3}}'.encode("latin-1")),
        ("broken.yaml", "replicas: [2"),
        ("broken.toml", "[ipu]\nreplicas = = 2"),
    ],
)
def test_a_folder_never_skips_options(name, text, write):
    write("replicas: 2", "conf/flat.yaml")
    write(text, f"conf/{name}")
    assert {found.file for found in errors("conf")} == {f"conf/{name}"}


@pytest.mark.parametrize(
    "text",
    [
        "popart:\noutlineThreshold: 10",
        "opt.useAutoloader: true",
        "optimizer_location:\non_chip: no",
        "setExecutionStrategy: sharded",
    ],
)
def test_a_key_outside_its_map_fails_a_check(text, write):
    assert [found.rule for found in errors(write(f"replicas: 2\n{text}"))] == ["nested-options"]


TOML = """title = "replicas = 1 [x"  # [not.a.table]
[tool.ipu]
layers_per_ipu = [
  2, 2,
]
popart = { outlineThreshold = 1.5, "engineOptions".a = true }
inference.replicas = 2
gradient_accumulation = 2
"""


def test_toml_is_read_with_positions(write):
    pytest.importorskip("tomllib" if sys.version_info >= (3, 11) else "tomli")
    config = load(write(TOML, "run.toml"))
    assert dict(config.given) == {
        "layers_per_ipu": (2, 2),
        "popart.outlineThreshold": 1.5,
        "engine_options.a": "true",
        "inference.replicas": 2,
        "gradient_accumulation": 2,
    }
    places = {key: (config.origin(key).line, config.origin(key).column) for key in config.given}
    assert sorted(places.values()) == [(3, 18), (6, 31), (6, 56), (7, 22), (8, 25)]


def test_toml_without_a_parser_names_the_cause(write, monkeypatch):
    monkeypatch.setitem(sys.modules, "tomllib", None)
    monkeypatch.setitem(sys.modules, "tomli", None)
    assert "pip install tomli" in str(errors(write(TOML, "run.toml"))[0])


def test_a_markdown_fence_is_named(write):
    assert "Markdown fence" in str(errors(write("```yaml\nreplicas: 2\n```"))[0])


def test_comments_in_json(write):
    text = '/* a\n b */ {"replicas": 4, // "seed": 1,\n /* c */ "model_cache_path": "a//b/*c*/"}'
    config = load(write(text, "run.json"))
    assert config.to_dict() == {"replicas": 4, "model_cache_path": "a//b/*c*/"}
    assert (config.origin("model_cache_path").line, config.origin("model_cache_path").column) == (3, 30)
    assert "comment" in str(errors(write('{"replicas": 4,\n /* open\n"seed": 1}', "run.json"))[0])


def test_each_source_is_translated_once_wherever_the_key_map_comes_from(write, monkeypatch):
    write(KEYS, "keys.yaml")
    write(APP, "app.yaml")
    translated, translate = [], loading.translate

    def counted(source, *settled):
        translated.append(source.origin.file or source.origin.label)
        return translate(source, *settled)

    monkeypatch.setattr(loading, "translate", counted)
    monkeypatch.setattr(translating, "translate", counted)
    assert load(write("extends: [app.yaml, keys.yaml]"), **{"schedule.accum": 9}).gradient_accumulation == 9
    assert translated == ["app.yaml", "keys.yaml", "config.yaml", "override"]
