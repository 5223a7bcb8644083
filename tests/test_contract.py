"""What every method must do. A method is tested by being registered. With a GPU, the tests run on it too."""

import math
from pathlib import Path

import lightning as L
import numpy as np
import pytest
import torch
from helpers import (
    METHODS,
    SignalAt,
    TinyEncoder,
    build,
    differences,
    lightning,
    summary,
    toy_data,
    train,
    write_class_folders,
)
from lightning.pytorch.plugins import MixedPrecision
from torch.utils._python_dispatch import TorchDispatchMode

import ssl_mismatch
from ssl_mismatch import InputError, Method
from ssl_mismatch.checkpoints import argument_names
from ssl_mismatch.data.stream import RawBatch
from ssl_mismatch.training.metrics_file import read_metrics

pytestmark = pytest.mark.parametrize("method", METHODS)
DEVICES = ["cpu", pytest.param("cuda", marks=pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU"))]
on_every_device = pytest.mark.parametrize("device", DEVICES)
CHECKPOINT = "run/checkpoints/last.ckpt"


def stock_trainer(steps, **arguments):
    quiet = {"logger": False, "enable_checkpointing": False, "enable_progress_bar": False}
    return L.Trainer(devices=1, enable_model_summary=False, **{"max_steps": steps} | quiet | arguments)


def assert_finite(model):
    assert all(tensor.isfinite().all() for tensor in model.state_dict().values())


def curves(folder):
    rows = read_metrics(Path(folder, "metrics.csv"))
    return [{name: value for name, value in row.items() if value and not name.startswith("speed")} for row in rows]


class KeepFirstWeights(L.Callback):
    def on_train_start(self, trainer, module):
        self.weights = {name: weight.detach().cpu().clone() for name, weight in module.network.named_parameters()}


@on_every_device
def test_learns_under_a_stock_trainer_and_reloads(method, device, toy):
    data, first = toy_data(toy), KeepFirstWeights()
    model = build(method, data, weight_decay=0)  # so that only a gradient can move a weight
    trainer = stock_trainer(60, accelerator=device, callbacks=[first])
    trainer.fit(model, datamodule=data)
    (metrics,) = trainer.test(model, datamodule=data, verbose=False)

    assert metrics["test/accuracy"] > 0.9
    assert all(math.isfinite(metrics[f"test/{name}"]) for name in ("pool_auroc", "auroc_seen", "auroc_unseen"))
    still = [name for name, weight in model.network.named_parameters() if torch.equal(weight, first.weights[name])]
    assert still == []

    trainer.save_checkpoint("model.ckpt")
    images = data.split.test.take(slice(None))
    for kind in (type(model), Method):
        reloaded = kind.load_from_checkpoint("model.ckpt")
        assert differences(reloaded.state_dict(), model.state_dict()) == []
        torch.testing.assert_close(reloaded.predict(images), model.predict(images), rtol=0, atol=0)


@on_every_device
@pytest.mark.parametrize(
    "split",
    [
        {"known": ["red", "green"], "shared": ["green"]},
        {"shared": [], "unknown": ["noise"]},
        {"shared": ["green"], "unknown": [], "pool_per_class": 1, "validation_per_class": 0},
    ],
    ids=["two classes", "a pool of noise", "a pool smaller than a batch"],
)
def test_stays_finite_on_awkward_data(method, device, split, toy):
    model, _ = train(method, toy_data(toy, **split), 10, accelerator=device)
    assert_finite(model)


def test_the_command_trains_on_a_tiny_folder_offline(method, monkeypatch):
    monkeypatch.setattr("socket.socket.connect", lambda *_: pytest.fail("it tried to download"))
    write_class_folders("labeled", {"red": 4, "green": 7, "blue": 1})
    write_class_folders("pool", {"green": 3, "noise": 2}, seed=1)
    flags = ["--data.labeled=labeled", "--data.unlabeled=pool", "--data.image_size=16", "--data.batch_size=4"]
    flags += ["--model.backbone=small_cnn", "--trainer.max_steps=3", "--trainer.enable_report=false"]
    assert lightning("fit", f"--model={method}", *flags, "--trainer.default_root_dir=run") == 0
    assert (summary()["method"], summary()["steps"]) == (method, 3)


def test_stays_finite_when_nothing_passes(method, toy):
    names = {"threshold", "fixed_threshold"} & set(argument_names(getattr(ssl_mismatch, method)))
    if not names:
        pytest.skip("it has no threshold")
    arguments = dict.fromkeys(names, 1e30)
    model, _ = train(method, toy_data(toy), 6, model_arguments=arguments)
    assert_finite(model)
    if method != "FlexMatch":  # whose thresholds stay at 0 until an image is confident
        assert {row["pool/share_in_use"] for row in curves("run") if "pool/share_in_use" in row} == {"0"}


def test_an_empty_pool_is_refused_unless_unused(method, toy):
    data = toy_data(toy, shared=[], unknown=[])
    if build(method, data).needs_pool:
        with pytest.raises(InputError, match="pool is empty"):
            train(method, data, 2)
    else:
        assert train(method, data, 2)[1].global_step == 2


@pytest.mark.parametrize(("stops", "accumulation"), [((1, 4, 7, 10), 1), ((5,), 2)])
def test_resumes_bit_for_bit(method, stops, accumulation, toy):
    def run(folder, **arguments):
        settings = {"val_check_interval": 4, "log_every_n_steps": 2, "accumulate_grad_batches": accumulation}
        with_dropout = {"backbone": "helpers:TinyEncoder"}
        return train(method, toy_data(toy), 10, folder, model_arguments=with_dropout, **settings, **arguments)[0]

    unbroken, checkpoint = run("unbroken"), None
    for step in stops:
        with pytest.raises(SystemExit, match="143"):
            run("run", ckpt_path=checkpoint, callbacks=[SignalAt(step)])
        checkpoint = CHECKPOINT
        assert torch.load(checkpoint)["global_step"] == step
    resumed = run("run", ckpt_path=checkpoint)
    assert differences(resumed.state_dict(), unbroken.state_dict()) == []
    assert resumed.evaluation.calibration == unbroken.evaluation.calibration
    assert curves("run") == curves("unbroken")


@pytest.mark.parametrize("length", [{"max_steps": 12}, {"max_steps": -1, "max_epochs": 2}])
def test_a_stock_trainer_resumes_exactly_too(method, length, toy):
    def fit(checkpoint=None):
        data = toy_data(toy)
        model = build(method, data, backbone="helpers:TinyEncoder")
        saver = L.pytorch.callbacks.ModelCheckpoint("saved", "{step}", save_top_k=-1, every_n_train_steps=5)
        trainer = stock_trainer(1, accelerator="cpu", enable_checkpointing=True, callbacks=[saver], **length)
        trainer.fit(model, datamodule=data, ckpt_path=checkpoint)
        return model.state_dict()

    unbroken = fit()
    assert differences(fit("saved/step=10.ckpt"), unbroken) == []


def test_watching_and_the_pools_truth_never_change_training(method, toy):
    watched, _ = train(method, toy_data(toy), 8, "watched", val_check_interval=1, log_every_n_steps=1)
    data = toy_data(toy)
    data.split.pool.labels[:] = np.random.default_rng(0).permutation(data.split.pool.labels)
    unwatched, _ = train(method, data, 8, "unwatched", limit_val_batches=0, log_every_n_steps=100)
    assert differences(watched.state_dict(), unwatched.state_dict()) == []


@on_every_device
@pytest.mark.parametrize("precision", ["bf16-mixed", "16-mixed"])
def test_mixed_precision_with_accumulation_and_clipping(method, device, precision, toy):
    seen = set()
    data = toy_data(toy)
    model = build(method, data, backbone=TinyEncoder())
    model.network.encoder.layers[0].register_forward_hook(lambda module, inputs, output: seen.add(output.dtype))
    # The plugin, because on a CPU the Trainer would quietly swap float16 for bf16.
    plugin = MixedPrecision(precision, device, torch.amp.GradScaler(device) if precision == "16-mixed" else None)
    trainer = stock_trainer(40, accelerator=device, plugins=[plugin], accumulate_grad_batches=2, gradient_clip_val=1)
    trainer.fit(model, datamodule=data)

    tiny_nudges = {torch.float32} if method in ("VAT", "CAFA") else set()
    assert seen == {torch.bfloat16 if precision == "bf16-mixed" else torch.float16} | tiny_nudges
    assert trainer.callback_metrics["val/accuracy"] > 0.85
    assert_finite(model)


def test_losses_and_gradients_are_finite_at_logits_of_100(method, toy):
    data = toy_data(toy)
    model, _ = train(method, data, 3)
    for head in (model.network.classifier, *model.network.heads.values()):
        if isinstance(head, torch.nn.Linear):
            head.register_forward_hook(lambda module, inputs, logits: logits + (100 * logits.sign() - logits).detach())
    terms = model.losses(model.make_views(next(iter(data.train_dataloader()))))
    sum(terms.values()).backward()
    assert all(term.isfinite() for term in terms.values())
    assert all(weight.grad.isfinite().all() for weight in model.network.parameters())


class OneDevice(TorchDispatchMode):
    """Fail as a GPU would on a stray CPU tensor, and on indexing by one, which would wait for the copy."""

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        tensors = [leaf for leaf in torch.utils._pytree.tree_leaves((args, kwargs)) if torch.is_tensor(leaf)]
        devices = {tensor.device.type for tensor in tensors if tensor.ndim}
        assert len(devices) <= 1, f"{function} mixes {devices}"
        return function(*args, **kwargs or {})


def test_a_step_has_no_stray_cpu_tensor_and_reads_nothing_back(method, toy):
    """Meta tensors have no values, so a read or a shape that depends on the data raises."""
    data = toy_data(toy)
    model, _ = train(method, data, 3)
    model.to("meta")
    *tensors, seed = next(iter(data.train_dataloader()))
    with OneDevice():
        terms = model.losses(model.make_views(RawBatch(*(tensor.to("meta") for tensor in tensors), seed)))
        sum(terms.values()).backward()
    assert {term.device.type for term in terms.values()} == {"meta"}


@pytest.mark.parametrize("backbone", ["module", "test_resnet"])
def test_any_backbone_trains_and_reloads(method, backbone, toy):
    arguments = {"backbone": TinyEncoder()} if backbone == "module" else {"backbone": backbone, "pretrained": False}
    data = toy_data(toy)
    model, _ = train(method, data, 3, model_arguments=arguments)
    reloaded = Method.load_from_checkpoint(CHECKPOINT, **{"backbone": TinyEncoder()} if backbone == "module" else {})
    images = data.split.test.take(slice(5))
    assert torch.equal(reloaded(images), model(images))
