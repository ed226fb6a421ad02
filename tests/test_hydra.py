import pytest
from records import build, differences, rules

hydra = pytest.importorskip("hydra")


@pytest.fixture(scope="module", autouse=True)
def registered():
    from ipuopts.hydra import register

    register()


def compose(*overrides):
    with hydra.initialize(version_base=None):
        return hydra.compose(overrides=list(overrides))


@pytest.mark.parametrize("name", ["resnet50", "resnet50:pod64", "bert-large:squad", "dino", "app:bert"])
def test_a_preset_is_a_group_option(name):
    assert differences(build(name), build(compose(f"+ipu={name}").ipu)) == []


def test_overrides():
    config = compose(
        "+ipu=bert-large", "ipu.replicas=8", "ipu.global_batch_size=4096", "+ipu.popart.outlineThreshold=3"
    )
    expected = build("bert-large", replicas=8, global_batch_size=4096, popart={"outlineThreshold": 3})
    assert differences(expected, build(config.ipu)) == []
    assert rules(config.ipu) == []
    assert (config.ipu.micro_batch_size, compose("+ipu=resnet50").ipu.gradient_accumulation) == (8, 57)


def test_the_optimizer_node(no_sdk):
    torch, optim = pytest.importorskip("torch"), pytest.importorskip("ipuopts.optim")
    model = torch.nn.Linear(2, 2)
    sgd = hydra.utils.instantiate(
        compose("+ipu=resnet50", "+optimizer=from_config", "optimizer.lr=0.3").optimizer, model
    )
    assert (type(sgd), sgd.defaults["lr"], sgd.defaults["momentum"]) == (optim.SGD, 0.3, 0.9)
    assert type(hydra.utils.instantiate(compose("+optimizer=adamw").optimizer, model=model)) is optim.AdamW


def test_omegaconf_values_resolve_and_only_options_must():
    from omegaconf import OmegaConf

    source = OmegaConf.create({"n": 2, "replicas": "${n}", "data_path": "???", "popart": {"outlineThreshold": "${n}"}})
    assert (build(source).replication_factor, build(source).toDict()["outlineThreshold"]) == (2, 2.0)
    assert rules(OmegaConf.create({"replicas": "???"})) == ["invalid-value"]


def test_values_can_be_taken_away_and_dotted_keys_overridden():
    config = compose("+ipu=bert-large", "ipu.seed=null", "ipu.engine_options.opt.useAutoloader=false").ipu
    built = build(config).toDict()
    assert ("random_seed" in built, built["engineOptions"]["opt.useAutoloader"]) == (False, "false")


def test_a_preset_brings_its_tuning_as_a_choice():
    assert [compose(f"+ipu={name}").ipu.tuning for name in ("resnet50", "bert-large")] == ["standard", "none"]
