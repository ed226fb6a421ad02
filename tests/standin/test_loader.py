"""The stand-in's data loader, and the budgets that carry a script from training to validation."""

import pytest

from ipuopts.standin import session

COUNTING = """
class Data(torch.utils.data.Dataset):
    reads = 0
    def __init__(self, size):
        self.size = size
    def __len__(self):
        return self.size
    def __getitem__(self, index):
        Data.reads += 1
        return {"x": torch.ones(4), "label": 3, "name": "a.jpg"}
"""
STREAM = """
class Stream(torch.utils.data.IterableDataset):
    def __iter__(self):
        return iter(torch.ones({}, 4))
"""


def test_an_epoch_is_whole_and_a_large_step_reads_one_sample(traced):
    done = traced(
        COUNTING
        + """
options.deviceIterations(2).replicationFactor(2).Training.gradientAccumulation(3)
loader = poptorch.DataLoader(options, Data(6050), 50, True, num_workers=2)
batches = list(loader)
assert len(batches) == len(loader) == 10 and loader.combinedBatchSize == 600 and Data.reads == 1
first = batches[0]
assert (first["x"].shape, first["label"].tolist(), first["name"]) == ((600, 4), [3] * 600, ["a.jpg"] * 600)
first.pop("x").unsqueeze_(0).div_(2)
assert batches[1]["x"].shape == (600, 4)
"""
    )
    assert done.findings == []


def test_the_first_steps_are_real_and_later_ones_repeat(traced):
    done = traced("""
        loader = poptorch.DataLoader(options, range(10**4 + 50), 200, shuffle=True, drop_last=False)
        for epoch in range(2):
            assert [(int(step[0]), len(step)) for step in loader] == [(0, 200), *[(200, 200)] * 49, (200, 50)]
        loader = poptorch.DataLoader(options, range(10), 2, drop_last=False, sampler=[9, 7, 5])
        assert [step.tolist() for step in loader] == [[9, 7], [5]]
    """)
    assert done.ending.kind == "finished"


def test_padding_to_each_batchs_longest_sample_is_found(traced):
    done = traced("""
        run, texts = poptorch.inferenceModel(torch.nn.ReLU()), [torch.ones(length) for length in (3, 5, 4, 2)]
        padded = lambda samples: torch.nn.utils.rnn.pad_sequence(samples, batch_first=True)
        for batch in poptorch.DataLoader(options, texts, 2, collate_fn=padded):
            run(batch)
    """)
    assert done.findings == [("inputs-differ-from-compile", "script.py", 5)]


def test_a_data_set_that_its_worker_opens_is_read_in_one(traced):
    done = traced("""
        class Opened(list):
            def __getitem__(self, index):
                return self.rows[index]
        def open_rows(worker):
            torch.utils.data.get_worker_info().dataset.rows = torch.arange(4)
        loader = poptorch.DataLoader(options, Opened(range(4)), 2, num_workers=2, worker_init_fn=open_rows)
        assert [step.tolist() for step in loader] == [[0, 1], [2, 3]]
    """)
    assert done.ending.kind == "finished"


def test_rebatching_joins_what_workers_or_a_loader_give(traced):
    done = traced("""
        class Shards(torch.utils.data.IterableDataset):
            def __iter__(self):
                worker = torch.utils.data.get_worker_info()
                return iter(range(worker.id, 6, worker.num_workers))
        mode = poptorch.DataLoaderMode.AsyncRebatched
        fork = {"sharing_strategy": poptorch.SharingStrategy.Fork}
        loader = poptorch.DataLoader(options, Shards(), 6, num_workers=2, mode=mode, async_options=fork)
        assert next(iter(loader)).tolist() == [0, 2, 4, 1, 3, 5]
        accessor = poptorch.AsynchronousDataAccessor(poptorch.DataLoader(options, range(8), 2), rebatched_size=3)
        assert (len(accessor), [step.tolist() for step in accessor]) == (2, [[0, 1, 2], [3, 4, 5]])
    """)
    assert (done.findings, done.ending.kind) == ([], "finished")


def test_a_huge_step_is_writable_and_costs_no_memory(traced):
    done = traced("""
        import resource
        before = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
        options.deviceIterations(4096)
        batch = next(iter(poptorch.DataLoader(options, torch.ones(1, 2**18).expand(4096, -1))))
        batch.view(-1)[-1] += 1
        assert batch.shape == (4096, 2**18) and batch[0].min() == 1
        assert resource.getrusage(resource.RUSAGE_SELF).ru_maxrss < 1.5 * before
    """)
    assert done.findings == []


def test_the_users_collation_gets_a_whole_step(traced):
    line = "assert list(poptorch.DataLoader(options.deviceIterations(3), range(13), 2, collate_fn=len)) == [6, 6]"
    assert traced(line).findings == []


def test_a_batch_samplers_micro_batches_are_joined(traced):
    done = traced("""
        loader = poptorch.DataLoader(options.deviceIterations(2), torch.arange(9), batch_sampler=[[0, 1], [4, 5], [8]])
        assert [batch.tolist() for batch in loader] == [[0, 1, 4, 5]]
    """)
    assert done.findings == []


def test_a_short_data_set_still_reaches_the_compile(traced):
    done = traced("""
        options.deviceIterations(8)
        for batch in poptorch.DataLoader(options, torch.ones(20, 4), batch_size=4):
            poptorch.inferenceModel(model, options)(batch)
    """)
    assert (done.findings, len(done.compiles)) == ([("dataset-shorter-than-step", "script.py", 3)], 1)
    assert "has 20 samples, and one step takes 32" in done.diagnostics[0].message


def test_a_short_loader_that_is_never_iterated_is_no_error(traced):
    assert traced("assert len(poptorch.DataLoader(options, inputs, 8)) == 0").findings == []


@pytest.mark.parametrize(
    ("arguments", "rule"),
    [
        ("torch.ones(8), collate_fn=lambda samples: torch.stack(samples)", "async-loader-invalid"),
        ("torch.ones(8), collate_fn=lambda samples: torch.stack(samples), async_options=fork", None),
        ("[(inputs, 'name')] * 8, async_options=fork", "async-loader-invalid"),
        ("[(inputs, (inputs, inputs))] * 8", "async-loader-invalid"),
        ("[{'x': inputs, 'label': 3}] * 8", None),
        ("torch.ones(8), async_options={'bufer_size': 2}", "async-loader-invalid"),
        ("torch.ones(8), 2, drop_last=False, rebatched_worker_size=3", "async-loader-invalid"),
        ("torch.ones(8), 9", "dataset-shorter-than-step"),
        ("torch.ones(8), 9, drop_last=False", None),
    ],
)
def test_what_an_asynchronous_loader_refuses_when_it_is_made(arguments, rule, traced):
    done = traced(f"""
        fork = dict(sharing_strategy=poptorch.SharingStrategy.Fork)
        poptorch.DataLoader(options, {arguments}, mode=poptorch.DataLoaderMode.Async)
    """)
    assert done.findings == ([(rule, "script.py", 3)] if rule else [])


@pytest.mark.parametrize("mode", ["Sync", "Async", "AsyncRebatched"])
@pytest.mark.parametrize("drop_last", [True, False])
def test_with_real_numbers_every_sample_is_given(mode, drop_last, stand_ins, monkeypatch):
    import poptorch
    import torch

    monkeypatch.setattr(session, "_current", session.current())
    session.compute_on("cpu")
    arguments = {"drop_last": drop_last, "mode": poptorch.DataLoaderMode[mode], "rebatched_worker_size": 70}
    loader = poptorch.DataLoader(poptorch.Options().deviceIterations(3), range(2000), 100, shuffle=True, **arguments)
    plain = torch.utils.data.DataLoader(range(2000), 300, shuffle=True, drop_last=drop_last)

    def epochs(loader):
        torch.manual_seed(0)
        return len(loader), len(iter(loader)), [[step.tolist() for step in loader] for _ in range(2)]

    assert epochs(loader) == epochs(plain)


@pytest.mark.parametrize(("samples", "rules"), [(7, ["dataset-shorter-than-step"]), (8, [])])
def test_a_stream_is_short_if_it_ends_before_a_step(samples, rules, traced):
    done = traced(STREAM.format(samples) + "list(poptorch.DataLoader(options.deviceIterations(4), Stream(), 2))")
    assert [rule for rule, *_ in done.findings] == rules


def test_each_process_needs_a_step_and_a_seed(traced):
    start = "options.Distributed.configureProcessId(1, 4)\n"
    short = traced(start + "list(poptorch.DataLoader(options, range(31), 8))")
    assert "too few samples for each of 4 processes" in short.diagnostics[0].message
    assert traced(start + "assert len(poptorch.DataLoader(options, range(70), 8)) == 2").findings == []
    unseeded = traced(start + "poptorch.DataLoader(options, range(64), 8, shuffle=True)")
    assert unseeded.findings == [("distributed-shuffle-needs-seed", "script.py", 3)]


EPOCHS = """
run = poptorch.inferenceModel(model)
for epoch in range({epochs}):
    for batch in poptorch.DataLoader(options, torch.ones(1001, 4), 2, drop_last={drop_last}):
        run(batch)
poptorch.inferenceModel(model)(inputs)
"""


def test_epochs_end_early_so_that_the_next_model_is_reached(traced):
    assert len(traced(EPOCHS.format(epochs=50, drop_last=True), budget_calls=100).compiles) == 2


def test_the_budget_of_calls_ends_a_long_run(traced):
    done = traced(EPOCHS.format(epochs=10**9, drop_last=True), may_fail=True, budget_calls=100)
    assert (len(done.compiles), done.ending.reason) == (1, "made 100 calls with no further compile")


def test_a_short_last_batch_is_found_in_an_epoch_that_ends_early(traced):
    done = traced(EPOCHS.format(epochs=1, drop_last=False), budget_calls=100)
    assert done.findings == [("inputs-differ-from-compile", "script.py", 5)]
    assert "for input: expected torch.Size([2, 4]) but got torch.Size([1, 4])" in done.diagnostics[-1].message


def test_a_loader_without_batches_needs_drop_last_off(traced):
    script = "list(poptorch.DataLoader(options, inputs, batch_size=None{}))"
    assert traced(script.format(", drop_last=False")).ending.kind == "finished"
    assert traced(script.format(""), may_fail=True).ending.kind == "cut short"


def test_a_subclass_may_set_attributes_first_as_poptorch_geometrics_loaders_do(traced):
    done = traced("""
        class Graphs(torch.utils.data.DataLoader):
            def __init__(self, dataset, batch_size, **kwargs):
                self.batch_size, self.batch_sampler = batch_size, None
                super().__init__(dataset=dataset, batch_size=batch_size, collate_fn=sum, **kwargs)
        class Loader(Graphs, poptorch.DataLoader):
            pass
        assert list(Loader(range(8), 2, options=options.deviceIterations(2))) == [6, 22]
    """)
    assert (done.findings, done.ending.kind) == ([], "finished")


def test_without_poptorch_geometric_a_script_is_told_where_to_get_it(traced):
    assert "It needs no SDK" in traced("import poptorch_geometric", may_fail=True).ending.reason


def test_a_power_monitor_reads_nothing(traced):
    done = traced("""
        import gcipuinfo
        sensors = gcipuinfo.gcipuinfo()
        assert sensors.getNamedAttributeForAll(gcipuinfo.IpuPower) == ["N/A"] * len(sensors.getDevices())
    """)
    assert done.ending.kind == "finished"
