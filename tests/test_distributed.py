import os
import socket
import subprocess
import sys
from itertools import islice
from pathlib import Path

import pytest
import torch
from helpers import METHODS, differences, quiet_trainer, summary, toy_data, toy_flags

from ssl_mismatch import Method
from ssl_mismatch.training.metrics_file import read_metrics

WORKER = Path(__file__).with_name("two_ranks.py")
ACCELERATOR = "cuda" if torch.cuda.device_count() >= 2 else "cpu"


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def torchrun(folder, toy, nodes):
    loopback = ["--master-addr=127.0.0.1", f"--master-port={free_port()}", "--local-addr=127.0.0.1"]
    shape = [f"--nnodes={nodes}", f"--nproc-per-node={2 // nodes}"]
    accelerator = ACCELERATOR if nodes == 1 else "cpu"
    launch = [sys.executable, "-m", "torch.distributed.run", *loopback, *shape]
    environment = os.environ | {"OMP_NUM_THREADS": "1"}
    processes = [
        subprocess.Popen(
            [*launch, f"--node-rank={n}", WORKER, toy, accelerator, str(nodes)], cwd=folder, env=environment
        )
        for n in range(nodes)
    ]
    try:
        assert [process.wait(timeout=600) for process in processes] == [0] * nodes
    finally:
        for process in processes:
            process.terminate()
    return folder


@pytest.fixture(scope="module")
def folder(tmp_path_factory, toy):
    return torchrun(tmp_path_factory.mktemp("ddp"), toy, nodes=1)


def reports(folder, method):
    return [torch.load(folder / f"{method}.{rank}.pt") for rank in (0, 1)]


def without_live_batch_norm(state):
    """Each rank's last batch leaves its mark there, until DDP copies rank 0's before the next."""
    return {name: tensor for name, tensor in state.items() if not (name.startswith("network.") and "running_" in name)}


@pytest.mark.parametrize("method", METHODS)
def test_ranks_share_the_batch_that_one_process_would_draw(method, folder, toy):
    first, second = reports(folder, method)
    for step, whole in enumerate(islice(toy_data(toy).train_dataloader(), 7)):
        assert first["pool"][step] + second["pool"][step] == whole.pool_indices.tolist()
        assert torch.equal(torch.cat([first["labeled"][step], second["labeled"][step]]), whole.labeled)
    assert not set(first["seeds"]) & set(second["seeds"])


@pytest.mark.parametrize("method", METHODS)
def test_ranks_agree_and_resume_exactly(method, folder):
    first, second = reports(folder, method)
    assert differences(*(without_live_batch_norm(report["state"]) for report in (first, second))) == []
    assert first["stopped_at"] == 5  # though only rank 1 got the signal
    if ACCELERATOR == "cpu":
        assert differences(first["state"], first["resumed"]) == []


def test_queues_and_banks_hold_both_ranks_images(folder):
    assert reports(folder, "CCPL")[1]["state"]["queue.pushed"].sum() >= 10 * 8
    assert reports(folder, "CHMatch")[1]["state"]["fine_confident.policy.pushed"] == 10 * 8
    assert (folder / "CHMatch/hierarchy.yaml").is_file()


@pytest.mark.parametrize("method", METHODS)
def test_each_image_counts_once_and_one_rank_writes(method, folder, toy):
    first, second = reports(folder, method)
    assert first["validated"] == second["validated"] == list(range(15))
    model = Method.load_from_checkpoint(folder / method / "checkpoints/last.ckpt")
    (alone,) = quiet_trainer(1).test(model, datamodule=toy_data(toy), verbose=False)
    assert first["metrics"] == second["metrics"] == pytest.approx(alone, abs=1e-3)
    rows = read_metrics(folder / method / "metrics.csv")
    assert [int(row["step"]) for row in rows if row["lr"]] == list(range(1, 11))


def test_two_nodes_train_as_one_node_with_two_processes(folder, tmp_path, toy):
    first, second = reports(torchrun(tmp_path, toy, nodes=2), "CCPL")
    assert differences(*(without_live_batch_norm(report["state"]) for report in (first, second))) == []
    if ACCELERATOR == "cpu":
        assert differences(first["state"], reports(folder, "CCPL")[0]["state"]) == []


def test_the_command_starts_its_own_second_process(toy):
    flags = ["--model=FlexMatch", *map(str, toy_flags(toy)), "--trainer.devices=2", "--trainer.accelerator=cpu"]
    output = subprocess.check_output([sys.executable, "-m", "ssl_mismatch", "fit", *flags], text=True, timeout=300)
    (folder,) = Path("runs").iterdir()
    assert summary(folder)["steps"] == 6
    assert output.count("8 labeled + 8 pool images a batch") == output.count("FlexMatch gets") == 1
