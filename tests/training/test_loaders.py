"""`build_dataloader`: whole steps, each rank's share, and the same batches with and without PopTorch."""

import sys
import warnings

import pytest

import ipuopts

torch = pytest.importorskip("torch")

CONFIG = {"micro_batch_size": 2, "device_iterations": 2, "gradient_accumulation": 3, "replicas": 2, "seed": 7}


class Stream(torch.utils.data.IterableDataset):
    def __iter__(self):
        return iter(range(50))


def batches(loader):
    return [batch.tolist() for batch in loader]


def as_rank(monkeypatch, rank, processes):
    monkeypatch.setenv("OMPI_COMM_WORLD_SIZE", str(processes))
    monkeypatch.setenv("OMPI_COMM_WORLD_RANK", str(rank))


@pytest.mark.parametrize(
    ("mode", "changes", "step"),
    [
        ("train", {}, 24),
        ("inference", {}, 8),
        ("inference", {"inference": {"micro_batch_size": 3, "replicas": 1}}, 6),
        ("inference", {"layers_per_ipu": [1, 1, 1], "auto_round_ipus": True}, 12),
        ("train", {"input_group_size": 2}, 12),
    ],
)
def test_a_batch_is_one_step_of_the_mode(no_sdk, mode, changes, step):
    loader = ipuopts.build_dataloader(torch.arange(48), {**CONFIG, **changes}, mode)
    assert batches(loader) == torch.arange(48).view(-1, step).tolist()


def test_a_data_set_shorter_than_a_step_is_refused_at_the_config(no_sdk, write):
    with pytest.raises(ipuopts.ConfigError) as raised:
        ipuopts.build_dataloader(torch.arange(100), write("micro_batch_size: 16\ngradient_accumulation: 8\n"))
    (found,) = raised.value.diagnostics
    assert (found.rule, found.file) == ("dataset-shorter-than-step", "config.yaml")
    assert "100 samples, and one step takes 128 (micro_batch_size 16 x gradient_accumulation 8)" in found.message


@pytest.mark.parametrize(
    ("text", "line"),
    [
        ("micro_batch_size: 2\ndevice_iterations: 8\n", 3),
        ("micro_batch_size: 4\nlayers_per_ipu: [1, 1, 1, 1, 1, 1, 1, 1]\ngradient_accumulation: 15\n", 2),
    ],
)
def test_dropped_samples_are_reported_at_the_largest_factor_in_the_file(no_sdk, write, text, line):
    with pytest.raises(ipuopts.ConfigError, match=f"config.yaml:{line}:.*evaluation leaves out"):
        ipuopts.build_dataloader(torch.arange(101), write("seed: 1\n" + text), "inference")


def test_a_sampler_sets_the_length_and_a_stream_has_none(no_sdk):
    with pytest.raises(ipuopts.ConfigError, match="has 5 samples"):
        ipuopts.build_dataloader(torch.arange(100), CONFIG, sampler=range(5))
    assert len(batches(ipuopts.build_dataloader(Stream(), CONFIG))) == 2


def test_evaluation_says_how_many_samples_it_leaves_out(no_sdk):
    config = {"micro_batch_size": 16, "device_iterations": 8}
    with pytest.raises(ipuopts.ConfigError, match=r"(?s)leaves out 104 of 1000 samples, and sees 896.*pad_last=True"):
        ipuopts.build_dataloader(torch.arange(1000), config, "inference")
    with pytest.warns(ipuopts.ConfigWarning, match="leaves out 104") as caught:
        ipuopts.build_dataloader(torch.arange(1000), config, "inference", drop_last=True)
    assert caught[0].filename == __file__
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        ipuopts.build_dataloader(torch.arange(1000), config)
        ipuopts.build_dataloader(torch.arange(1024), config, "inference")
        ipuopts.build_dataloader(torch.arange(1000), {**config, "ignore": ["evaluation-drops-samples"]}, "inference")
        whole = ipuopts.build_dataloader(torch.arange(1000), config, "inference", drop_last=False)
    assert sum(map(len, whole)) == 1000


@pytest.mark.parametrize("sdk", ["no_sdk", pytest.param("monkeypatch", marks=pytest.mark.sdk, id="poptorch")])
@pytest.mark.parametrize("samples", [1, 7, 8, 17, 50])
@pytest.mark.parametrize("processes", [1, 2])
def test_padding_gives_each_sample_once_in_whole_steps(request, sdk, monkeypatch, samples, processes):
    request.getfixturevalue(sdk)
    dataset, seen, lengths = [{"x": torch.ones(2), "id": str(number)} for number in range(samples)], [], set()
    for rank in range(processes):
        as_rank(monkeypatch, rank, processes)
        loader = ipuopts.build_dataloader(dataset, CONFIG, "inference", pad_last=True)
        steps = list(loader)
        assert {(len(batch["x"]), len(is_real)) for batch, is_real in steps} == {(8 // processes,) * 2}
        seen += [int(name) for batch, is_real in steps for name, real in zip(batch["id"], is_real) if real]
        lengths |= {len(steps), len(loader)}
    assert (sorted(seen), lengths) == (list(range(samples)), {-(-samples // 8)})


def test_a_stream_loses_nothing_in_evaluation(no_sdk):
    assert torch.cat(list(ipuopts.build_dataloader(Stream(), CONFIG, "inference"))).tolist() == list(range(50))
    steps = list(ipuopts.build_dataloader(Stream(), CONFIG, "inference", pad_last=True))
    assert {len(batch) for batch, _ in steps} == {8}
    assert torch.cat([batch[is_real] for batch, is_real in steps]).tolist() == list(range(50))


def test_ranks_that_the_script_started_itself_are_refused(no_sdk, monkeypatch):
    monkeypatch.setattr("ipuopts.training.seeding.torch_rank", lambda: (1, 2))
    with pytest.raises(ValueError, match="each would load all the data"):
        ipuopts.build_dataloader(torch.arange(48), CONFIG)
    assert len(ipuopts.build_dataloader(torch.arange(48), CONFIG, sampler=range(24))) == 1


def test_workers_that_persist_see_each_epochs_shuffle(no_sdk, monkeypatch):
    as_rank(monkeypatch, 1, 2)
    loaders = [ipuopts.build_dataloader(torch.arange(60), CONFIG, shuffle=True, num_workers=count) for count in (0, 1)]
    here, in_workers = ([batches(loader) for _ in range(2)] for loader in loaders)
    assert here == in_workers and here[0] != here[1]


@pytest.mark.parametrize("shuffle", [False, True])
def test_ranks_get_equal_shares_that_do_not_overlap(no_sdk, monkeypatch, shuffle):
    shares = []
    for rank in range(2):
        as_rank(monkeypatch, rank, 2)
        shares.append(torch.stack(list(ipuopts.build_dataloader(torch.arange(60), CONFIG, shuffle=shuffle))))
    assert [share.shape for share in shares] == [(2, 12), (2, 12)]
    assert len(torch.cat(shares).unique()) == 48


def test_what_ranks_cannot_share(no_sdk, monkeypatch):
    as_rank(monkeypatch, 0, 2)
    with pytest.raises(ipuopts.ConfigError, match="no seed"):
        ipuopts.build_dataloader(torch.arange(60), {"replicas": 2}, shuffle=True)
    with pytest.raises(ipuopts.ConfigError, match=r"takes 24 .* x 2 processes"):
        ipuopts.build_dataloader(torch.arange(20), CONFIG)
    with pytest.raises(ValueError, match="auto_distributed_partitioning=False"):
        ipuopts.build_dataloader(Stream(), CONFIG)
    assert len(batches(ipuopts.build_dataloader(Stream(), CONFIG, auto_distributed_partitioning=False))) == 4


@pytest.mark.parametrize(
    ("arguments", "message"),
    [({"batch_size": 4}, "micro_batch_size"), ({"loader_mode": "fast"}, "sync, async or"), ({"mode": "test"}, "train")],
)
def test_wrong_arguments(no_sdk, arguments, message):
    with pytest.raises((TypeError, ValueError), match=message):
        ipuopts.build_dataloader(torch.arange(60), CONFIG, **arguments)


def test_building_a_loader_leaves_the_random_state_alone(no_sdk):
    before = torch.get_rng_state()
    ipuopts.build_dataloader(torch.arange(60), CONFIG)
    assert torch.equal(torch.get_rng_state(), before)


@pytest.mark.sdk
@pytest.mark.filterwarnings("ignore::ipuopts.ConfigWarning")
@pytest.mark.parametrize("mode", ["train", "inference"])
@pytest.mark.parametrize(("rank", "processes"), [(0, 1), (0, 2), (1, 2)])
@pytest.mark.parametrize("samples", [48, 61, 95])
@pytest.mark.parametrize(
    "arguments",
    [{}, {"shuffle": True}, {"drop_last": False}, {"shuffle": True, "drop_last": False}],
    ids=str,
)
def test_batches_equal_poptorchs_for_three_epochs(monkeypatch, mode, rank, processes, samples, arguments):
    import poptorch

    def epochs(loader):
        torch.manual_seed(0)
        return len(loader), [batches(loader) for _ in range(3)]

    as_rank(monkeypatch, rank, processes)
    dataset, arguments = torch.arange(samples), {"drop_last": True, **arguments}
    options = getattr(ipuopts, f"build_{mode}_options")(CONFIG)
    expected = epochs(poptorch.DataLoader(options, dataset, CONFIG["micro_batch_size"], **arguments))
    with_sdk = ipuopts.build_dataloader(dataset, CONFIG, mode, **arguments)
    assert isinstance(with_sdk, poptorch.DataLoader) and epochs(with_sdk) == expected
    monkeypatch.setitem(sys.modules, "poptorch", None)
    without = ipuopts.build_dataloader(dataset, CONFIG, mode, **arguments)
    assert not isinstance(without, poptorch.DataLoader) and epochs(without) == expected
