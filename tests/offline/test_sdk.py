"""`offline` against the real PopTorch, call for call."""

import enum
import inspect
import random

import pytest
from records import build

import ipuopts
from ipuopts import offline
from ipuopts.sdk.calls import Call, Name
from ipuopts.sdk.settings import Settings

pytestmark = [pytest.mark.sdk, pytest.mark.filterwarnings("ignore::DeprecationWarning")]
GROUPS = ["", "Jit", "Precision", "Training", "Distributed", "TensorLocations", "_Popart"]


@pytest.fixture
def poptorch():
    import poptorch

    return poptorch


def objects(module):
    options = module.Options()
    yield from ((group, getattr(options, group) if group else options) for group in GROUPS)
    yield "location", module.TensorLocationSettings()
    for name in (
        "Stage",
        "Phase",
        "PipelinedExecution",
        "ShardedExecution",
        "SerialPhasedExecution",
        "ParallelPhasedExecution",
    ):
        yield name, getattr(module, name)("a")


def public(thing):
    return [name for name in dir(type(thing)) if not name.startswith("_") and not name.endswith("Tracing")]


def parameters(method):
    return [
        (name, one.default) for name, one in inspect.signature(method).parameters.items() if one.kind != one.VAR_KEYWORD
    ]


def test_offline_has_every_public_setter_with_the_same_parameters(poptorch):
    for (_, real), (_, ours) in zip(objects(poptorch), objects(offline)):
        assert [name for name in public(real) if not hasattr(ours, name)] == []
        for name in public(real):
            if inspect.ismethod(getattr(real, name)):
                assert parameters(getattr(ours, name)) == parameters(getattr(real, name)), name


def test_enums_have_the_same_members(poptorch):
    for name in offline.__all__:
        ours = getattr(offline, name)
        if isinstance(ours, enum.EnumMeta):
            assert {one.name: one.value for one in ours} == {one.name: one.value for one in getattr(poptorch, name)}


def members(*names):
    return [Name(f"{name}.{member.name}") for name in names for member in getattr(offline, name)]


def random_argument(name, rng):
    import torch

    def location():
        fields = ["useOnChipStorage", "useReplicatedTensorSharding", "useIOTilesToLoad", "minElementsForOffChip"]
        return Call(
            "TensorLocationSettings",
            then=tuple(Call(one, (rng.choice([True, False, 4, None]),)) for one in rng.sample(fields, 1)),
        )

    def strategy():
        parts = ["a", "b", ["a", "c"], Call("Stage", ("d",), then=(Call("ipu", (1,)),)), Call("Phase", ("e",)), 3]
        kind = rng.choice(["Pipelined", "Sharded", "SerialPhased", "ParallelPhased"])
        then = [
            Call("useSeparateBackwardPhase"),
            Call("sendTensorsOffChipAfterFwd"),
            Call("setTensorsLiveness", (rng.choice(members("Liveness")),)),
        ]
        return Call(
            kind + "Execution",
            tuple(rng.sample(parts + members("AutoStage"), rng.randint(0, 2))),
            then=tuple(rng.sample(then, rng.randint(0, 1))),
        )

    fitting = {
        "location": [location()],
        "strategy": [strategy()],
        "dtype": [torch.float16, torch.float32, torch.int32],
        "output_mode": members("OutputMode"),
        "reduction_type": members("ReductionType"),
        "mean_reduction_strategy": members("MeanReductionStrategy"),
        "connection_type": members("ConnectionType"),
        "sync_pattern": members("SyncPattern"),
        "input_group_type": members("CommGroupType"),
        "key": ["outlineThreshold", "numIOTiles", "replication_factor", "engineOptions", "ipu_id"],
        "available_memory_proportion": [{"IPU0": 0.1}, {"IPUx": 1}, {"0": 1}, {0: 1}, {"IPU-1": 2}],
    }
    anything = [True, False, 0, 1, 2, 4, -1, 33, 64, 2**64, 2.0, "a", "", None, ["a"], {"a": "b"}]
    return rng.choice(fitting[name] if name in fitting and rng.random() < 0.85 else anything)


def outcome(action, *args):
    try:
        return action(*args)
    except Exception as error:
        return type(error)


@pytest.mark.parametrize("seed", range(5))
def test_random_call_sequences(seed, poptorch):
    rng = random.Random(seed)
    not_setters = {*dir(offline.store.Store), "clone", "from_json", "loadFromFile", "defaultOutputMode"}
    setters = {
        f"{group}.{name}".lstrip("."): getattr(real, name)
        for group, real in list(objects(poptorch))[: len(GROUPS)]
        for name in public(real)
        if inspect.ismethod(getattr(real, name)) and (name not in not_setters or (group, name) == ("_Popart", "set"))
    }
    for _ in range(150):
        pair = {poptorch: poptorch.Options(), offline: offline.Options()}
        for path in rng.choices(list(setters), k=8):
            call = Call(path, tuple(random_argument(name, rng) for name, _ in parameters(setters[path])))
            if rng.random() < 0.02:
                for options in pair.values():
                    options._freeze()
            results = [outcome(returns_none, call, options, module) for module, options in pair.items()]
            assert results[0] == results[1], call
            if isinstance(results[0], type):
                break
            states = [outcome(as_text, options, module) for module, options in pair.items()]
            assert states[0] == states[1], call


def returns_none(call, options, module):
    return call.make(options, module) is None


def as_text(options, module):
    own = Settings.of(options).poptorch
    data = options.clone().outputMode(module.OutputMode.All).toDict()
    return {key: repr(value) for key, value in {**data, **own}.items() if not callable(value)}


def test_the_environment_is_read_alike(poptorch, monkeypatch):
    monkeypatch.setenv("POPTORCH_CACHE_DIR", "cache")
    monkeypatch.setenv(
        "POPTORCH_DEFAULT_OPTIONS", '{"deviceIterations": 3, "syncPattern": "SyncPattern.SinglePipeline"}'
    )
    monkeypatch.setenv("OMPI_COMM_WORLD_SIZE", "2")
    monkeypatch.setenv("OMPI_COMM_WORLD_RANK", "1")
    assert as_text(offline.Options(), offline) == as_text(poptorch.Options(), poptorch)


def test_auto_gives_real_options(poptorch):
    assert type(ipuopts.build_train_options("resnet50")) is poptorch.Options


def test_a_setting_newer_than_the_installed_sdk(poptorch, monkeypatch):
    monkeypatch.setattr(poptorch, "__version__", "3.2.1-abc", raising=False)
    with pytest.raises(ipuopts.ConfigError, match=r"PopTorch 3\.2 is installed"):
        build({"updatable_named_buffers": ["a"]}, backend="poptorch")
