"""Run by torchrun. One pair of processes trains every method, and writes down what each rank saw."""

import os
import sys
from contextlib import suppress
from pathlib import Path

import lightning as L
import torch
from helpers import METHODS, SignalAt, toy_data, train

toy, accelerator, nodes = sys.argv[1], sys.argv[2], int(sys.argv[3])


class Witness(L.Callback):
    def __init__(self):
        self.pool, self.labeled, self.seeds = [], [], []

    def on_train_batch_start(self, trainer, module, batch, batch_idx):
        self.pool.append(batch.pool_indices.tolist())
        self.labeled.append(batch.labeled.cpu())
        self.seeds.append(batch.seed)


def run(method, folder, **arguments):
    data = toy_data(toy)  # its 15 validation images do not divide by two
    cluster = {"accelerator": accelerator, "devices": 2 // nodes, "num_nodes": nodes, "strategy": "ddp"}
    return *train(method, data, 10, folder, val_check_interval=4, **cluster, **arguments), data


for method in METHODS if nodes == 1 else ["CCPL"]:
    witness = Witness()
    model, trainer, data = run(method, method, callbacks=[witness])
    state = {name: tensor.cpu().clone() for name, tensor in model.state_dict().items()}
    (metrics,) = trainer.test(model, datamodule=data, verbose=False)
    with suppress(SystemExit):
        run(method, f"{method}-resumed", callbacks=[SignalAt(5, rank=1)])
    checkpoint = f"{method}-resumed/checkpoints/last.ckpt"
    stopped_at = torch.load(checkpoint)["global_step"]
    torch.distributed.barrier()
    resumed, *_ = run(method, f"{method}-resumed", ckpt_path=checkpoint)
    report = {
        "state": state,
        "resumed": {name: tensor.cpu() for name, tensor in resumed.state_dict().items()},
        "stopped_at": stopped_at,
        "metrics": metrics,
        "validated": model.evaluation.results["val"].parts["held_out"].indices.tolist(),
        **{name: getattr(witness, name) for name in ("pool", "labeled", "seeds")},
    }
    torch.save(report, Path(f"{method}.{os.environ['RANK']}.pt"))
