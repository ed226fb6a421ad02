"""Files as people save them, and the limits."""

import subprocess
import sys

import pytest
from conftest import ROOT
from records import rules

import ipuopts
from ipuopts import ConfigError, load

CLEAN = "# caf\u00e9\nreplicas: 4\nlayers_per_ipu: [0, 4, 4, 4]\nhalf_partial: false\n"
SAVED = {
    "bom": CLEAN.encode("utf-8-sig"),
    "utf-16": CLEAN.encode("utf-16"),
    "utf-16 without a mark": CLEAN.encode("utf-16-be"),
    "utf-32": CLEAN.encode("utf-32"),
    "latin-1 in a comment": CLEAN.encode("latin-1"),
    "crlf": CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "tab after the colon": CLEAN.replace(": ", ":\t"),
    "no-break spaces": CLEAN.replace(" ", "\u00a0"),
    "dashes": CLEAN.replace("_", "-"),
    "document marks": f"---\n{CLEAN}...\n---\n",
    "quoted": 'replicas: "4"\nlayers_per_ipu: "0 4 4 4"\nhalf_partial: "false"',
    "loose": "replicas : 4.0\nlayers_per_ipu: 0,4,4,4\nhalf_partial: Off",
    "json": '{\n\t"replicas":4,\n\t"layers_per_ipu": [0,4,4,4,],\n\t"half_partial": false,\n}',
    "json with comments": '// mine\n{"replicas": 4,\n\t// split\n"layers_per_ipu": [0,4,4,4], "half_partial": false}',
    "dumped tuple": "replicas: !!int 4\nlayers_per_ipu: !!python/tuple [0, 4, 4, 4]\nhalf_partial: no",
}


@pytest.mark.parametrize("content", SAVED.values(), ids=SAVED)
def test_same_result_however_saved(content, write):
    assert load(write(content)) == load({"replicas": 4, "layers_per_ipu": [0, 4, 4, 4], "half_partial": False})


@pytest.mark.parametrize(
    "key, text, value",
    [
        ("available_memory_proportion", "1e-1", (0.1,)),
        ("precision", "16.16", "16.16"),
        ("sdk", "3.3.0+1403", "3.3"),
        ("recompute_mode", "Auto", "auto"),
        ("output_mode", "poptorch.OutputMode.EveryN", "every_n"),
        ("pipeline_splits", "layer3", ("layer3",)),
        ("pipeline_splits", "[3.10, no]", ("3.10", "no")),
        ("betas", "(0.9, 0.999)", (0.9, 0.999)),
        ("loss_scaling", "8388608.", 8388608.0),
        ("global_batch_size", "65_536", 65536),
        ("model_cache_path", '"a\u00a0 b: \u00a0c"', "a\u00a0 b: \u00a0c"),
        ("model_cache_path", "2024", "2024"),
    ],
)
def test_values_as_typed(key, text, value, write):
    assert getattr(load(write(f"replicas: 1\n{key}: {text}")), key) == value


@pytest.mark.parametrize(
    "line, words",
    [
        ("replicas: true", "whole number"),
        ("replicas: 4.5", "not 4.5"),
        ("replicas: 1,000", "whole number"),
        ("replicas: [4]", "not [4]"),
        ("available_memory_proportion: 20", "for 20% write 0.2"),
        ("available_memory_proportion: [0,2]", "decimals take a point"),
        ("available_memory_proportion: .nan", "proportion"),
        ("available_memory_proportion: NaN", "proportion"),
        ("half_partial: 2", "true or false"),
        ("model_cache_path: true", "a path"),
        ("model_cache_path: \u201ccache\u201d", "a path"),
        ("recompute_mode: automatic", "did you mean auto"),
        ("popart: 3", "a map"),
        ("popart: {outlineThreshold: high}", "a number"),
        ("ipus_per_replica: 1000000000", "at most 1024"),
        ("stage_ipus: [0, 1000000000]", "at most 1023"),
        ("seed: 2", "but 1 on line 1"),
        ("\treplicas: 2", "tab"),
        ("replicas: *nowhere", "no anchor"),
        ("x: &x [*x]", "its own anchor"),
        ("x: !!python/object/apply:os.system [touch ran]", "holds only data"),
        ("x: \x07", "U+0007"),
        ("--- {seed: 2}", "but 1 on line 1"),
        ("--- [2]", "must be a map"),
        ("<<: 3", "merges maps"),
        ("[a]: 1", "plain text"),
        ("version: 3", "upgrade ipuopts"),
    ],
)
def test_never_read_silently(line, words, write):
    with pytest.raises(ConfigError) as caught:
        load(write(f"seed: 1\n{line}\n"))
    (found,) = caught.value.diagnostics
    assert (found.file, found.line) == ("config.yaml", 2)
    assert words in found.message + str(found.fixes)


def test_slips_that_are_still_valid_yaml(write):
    assert rules(write("{seed: 1, device_iterations:128}")) == ["invalid-syntax"]
    assert rules(write(b"seed: 1\nmodel_cache_path: caf\xe9")) == ["invalid-syntax"]
    assert rules(write("replicas: 2\nreplicas: 2"), ["warning"]) == ["duplicate-key"]


@pytest.mark.parametrize("text", ["", "# only a comment\n", "{}", "- 1", "replicas:4", "name: x\nversion: 3"])
def test_no_ipu_option(text, write):
    assert rules(write(text)) == ["no-ipu-options"]


def test_the_applications_keys_are_typed(write):
    text = "replicas: 1\neps: 1e-6\nid: '7'\nsteps: {128: 1.5}\nflag: yes\nwhen: 12:30\nzip: 007"
    assert load(write(text)).extra == {
        "eps": 1e-6,
        "id": "7",
        "steps": {128: 1.5},
        "flag": True,
        "when": "12:30",
        "zip": "007",
    }
    assert load(write('{"replicas": 1, "name": "\\ud83d\\ude00"}')).extra == {"name": "\U0001f600"}


def test_an_ascii_locale(write, python):
    file = write("model_cache_path: caf\u00e9\nreplicas: 3")
    result = python("-m", "ipuopts", "show", file, LC_ALL="C", PYTHONUTF8="0", PYTHONCOERCECLOCALE="0")
    assert (result.status, "caf\\xe9" in result.out, "Traceback" in result.err) == (1, True, False)


def _doubling(first, step):
    return "replicas: 1\n" + first + "".join(step.format(n=n, m=n - 1) for n in range(1, 40))


TOO_LARGE = {
    "bytes": lambda: "#" * (16 * 2**20 + 1),
    "values": lambda: "x: [" + "1," * 8_000_000 + "]",
    "maps": lambda: "x: [" + "{}," * 5_000_000 + "]",
    "depth": lambda: "[" * 5_000_000,
    "aliases": lambda: _doubling("a0: &a0 [x]\n", "a{n}: &a{n} [*a{m}, *a{m}]\n"),
    "merges": lambda: _doubling("a0: &a0 {x: 1}\n", "a{n}: &a{n} {{<<: [*a{m}, *a{m}]}}\n"),
    "wide merges": lambda: "a: &a {" + ",".join(f"k{n}: 1" for n in range(9000)) + "}\nb: [" + "{<<: *a}," * 9000 + "]",
    "long text": lambda: "a: &a " + "x" * 2**20 + "\nb: [" + "*a," * 9000 + "]",
    "alias depth": lambda: "a0: &a0 [x]\n" + "".join(f"a{n}: &a{n} [*a{n - 1}]\n" for n in range(1, 99)),
    "extends": lambda: "a0: {replicas: 1}\n" + "".join(f"a{n}: {{extends: a{n - 1}}}\n" for n in range(1, 200)),
    "name": lambda: 'extends: "' + ":" * 8_000_000 + '"',
    "items": lambda: "layers_per_ipu: " + "1 " * 8_000_000,
    "dotted key.toml": lambda: "replicas = 2\n" + "a." * 30_000 + "a = 1",
    "calls": lambda: "deviceIterations(1)\n" * 800_000,
}
MEASURED = """
import resource, subprocess, sys
out = subprocess.run([sys.executable, "-m", "ipuopts", "check", sys.argv[1]], capture_output=True, text=True).stdout
print("[input-too-large]" in out, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss // 1024)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="peak memory is read in Linux's unit")
@pytest.mark.parametrize("name", TOO_LARGE)
def test_past_a_limit_comes_a_refusal_in_bounded_memory(name, tmp_path):
    (tmp_path / name).write_text(TOO_LARGE[name]())
    command = [sys.executable, "-c", MEASURED, str(tmp_path / name)]
    refused, mebibytes = subprocess.check_output(command, cwd=ROOT, text=True).split()
    assert (refused, int(mebibytes) < 200) == ("True", True), mebibytes


LATE_FAULTS = {
    "depth": "y: " + "[" * 70 + "]" * 70,
    "cycle": "y: &y [*y]",
    "aliases": _doubling("a0: &a0 [x]\n", "a{n}: &a{n} [*a{m}, *a{m}]\n"),
}


@pytest.mark.parametrize("fault", LATE_FAULTS.values(), ids=LATE_FAULTS)
def test_a_large_file_is_held_to_the_limits_before_any_of_it_is_built(fault, write):
    refused_when_built = "x: !tag 1\n#" + "-" * 200_000 + "\n"
    (found,) = ipuopts.check(write(refused_when_built + fault))
    assert found.rule in ("input-too-large", "circular-reference")


def test_several_yaml_documents_are_one_config(write):
    config = load(write("model: {name: small}\nipu: {seed: 1}\n---\nipu:\n  replicas: 2\n"))
    assert (config.to_dict(), config.origin("replicas").line) == ({"replicas": 2, "seed": 1}, 5)


def test_an_alias_means_the_latest_anchor_of_its_name(write):
    assert load(write("x: &n [&n 4]\nreplicas: *n")).replicas == 4


def test_a_diamond_of_extends_is_flattened_once(write):
    levels = "".join(f"a{n}: {{extends: [a{n - 1}, a{n - 1}]}}\n" for n in range(1, 60))
    assert load(write("a0: {replicas: 2}\n" + levels) + ":a59").replicas == 2


PUBLIC = ROOT.parent / "shared" / "public"


@pytest.mark.skipif(not PUBLIC.is_dir(), reason="other people's config files are not part of this repository")
def test_public_files_show_only_real_faults(cli):
    found = ipuopts.check(PUBLIC)
    assert sorted((one.rule, one.config.rpartition("/")[2]) for one in found if one.severity == "error") == [
        ("pipeline-accumulation-too-small", "vit.yml:b16_imagenet1k_valid"),
        ("pipeline-accumulation-too-small", "vit.yml:b16_in1k_pretrain_valid"),
        ("removed-setter", "graphium-2022-ipu.config"),
    ]
    assert "unknown-key-typo" not in {one.rule for one in found}
    for entry in ("b16_cifar10_valid", "b16_imagenet1k_valid", "b16_in1k_pretrain_valid"):
        assert cli("check", f"{PUBLIC}/vit.yml:{entry}", "--set", "mode=inference").status == 1
    for file in ("cnns-train.yml", "cnns-inference.yml"):
        lines = (PUBLIC / file).read_text().splitlines()
        for entry in [line.partition(":")[0] for line in lines if line[:1].isalpha()]:
            assert cli("show", f"{PUBLIC / file}:{entry}").status == 0


def test_an_empty_key_survives_a_dump(write):
    config = load(write("replicas: 2\n&anchor: true"))
    assert load(write(ipuopts.dump(config))).extra == config.extra == {"": True}


def test_synthetic_data_is_an_ipu_option(write):
    assert load(write("data: synthetic")).synthetic_data
