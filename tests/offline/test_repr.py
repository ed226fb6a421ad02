from ipuopts import offline
from ipuopts.offline import Phase, Stage

CHANGES = [
    lambda opts: None,
    lambda opts: opts.Training.gradientAccumulation(4),
    lambda opts: opts.Precision.enableStochasticRounding(True),
    lambda opts: opts.Distributed.configureProcessId(1, 2),
    lambda opts: opts.TensorLocations.numIOTiles(32),
    lambda opts: opts._Popart.set("outlineThreshold", 2.0),
    lambda opts: opts.showCompilationProgressBar(False),
    lambda opts: opts.setExecutionStrategy(offline.ShardedExecution()),
    lambda opts: opts.setExecutionStrategy(offline.PipelinedExecution(offline.AutoStage.AutoIncrement)),
    lambda opts: opts.setExecutionStrategy(offline.PipelinedExecution(Stage("a"), Stage("b"))),
    lambda opts: opts.setExecutionStrategy(offline.PipelinedExecution(Stage("a"), Stage("b").ipu(1))),
    lambda opts: opts.setExecutionStrategy(offline.SerialPhasedExecution(Phase("a"), Phase("b"))),
    lambda opts: opts.setExecutionStrategy(offline.SerialPhasedExecution("a", "b").useSeparateBackwardPhase()),
]


def printed(change):
    opts = offline.Options()
    change(opts)
    return repr(opts)


def test_different_options_print_differently_and_equal_ones_alike():
    texts = [printed(change) for change in CHANGES]
    assert len(set(texts)) == len(CHANGES)
    assert texts == [printed(change) for change in CHANGES]
    assert not [text for text in texts if " at 0x" in text]
