"""Processes under `run` share their gradients, as the instances of a job on IPUs do."""

import shutil
import socket
import sys

import pytest

torch = pytest.importorskip("torch")

# Each rank starts from other weights, and takes its own replicas' rows of each step.
SCRIPT = """\
import sys
import horovod.torch as hvd, ipuopts, poptorch, torch

class Net(torch.nn.Linear):
    def forward(self, x):
        return torch.nn.functional.mse_loss(super().forward(x).tanh(), x)

hvd.init()
torch.manual_seed(hvd.rank())
model = Net(3, 3)
hvd.broadcast_parameters(model.state_dict(), root_rank=0)
options = ipuopts.build_train_options({"replicas": 4, "gradient_accumulation": 2})
executor = poptorch.trainingModel(model, options, poptorch.optim.SGD(model.parameters(), lr=0.5, momentum=0.9))
for step in torch.randn(3, 2, 4, 5, 3, generator=torch.Generator().manual_seed(1)):
    loss = executor(step.chunk(hvd.size(), 1)[hvd.rank()].reshape(-1, 3))
shared = {"loss": hvd.allreduce(loss.mean()), "losses": hvd.allgather(loss)}
torch.save({**model.state_dict(), **shared}, f"{sys.argv[1]}-{hvd.rank()}.pt")
"""
RUN = ("-m", "ipuopts", "run", "train.py")


@pytest.mark.parametrize("launcher", ["mpirun", "torchrun"])
def test_two_ranks_give_the_weights_of_one_process_with_all_the_replicas(
    launcher, python, warm_python, write, stand_ins
):
    from ipuopts.standin import session

    if launcher == "mpirun" and not shutil.which("mpirun"):
        pytest.skip("mpirun is not installed")
    write(SCRIPT, "train.py")
    if launcher == "mpirun":
        done = python(*RUN, "two", launcher=["mpirun", "--allow-run-as-root", "--oversubscribe", "-n", "2"])
    else:
        torchrun = ["-m", "torch.distributed.run", "--nproc_per_node=2", "--master_addr=127.0.0.1"]
        done = warm_python(*torchrun, f"--master_port={free_port()}", *RUN, "two")
    assert done.status == 0, done.err
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(sys, "argv", ["train.py", "one"])
        patch.setattr(session, "_current", None)
        session.compute_on("cpu")
        exec(SCRIPT, {})
    for rank in range(2):
        torch.testing.assert_close(torch.load(f"two-{rank}.pt"), torch.load("one-0.pt"))


def free_port():
    with socket.socket() as listener:
        listener.bind(("127.0.0.1", 0))
        return listener.getsockname()[1]


def test_a_rank_without_its_peers_does_not_train_on_its_own_share(poptorch):
    model, options = torch.nn.Linear(2, 2), poptorch.Options()
    model.register_forward_hook(lambda module, inputs, y: poptorch.identity_loss(y, "sum"))
    options.Distributed.configureProcessId(0, 2)
    with pytest.raises(RuntimeError, match="one of 2 processes, and the launcher has started 1"):
        poptorch.trainingModel(model, options)(torch.ones(1, 2))
