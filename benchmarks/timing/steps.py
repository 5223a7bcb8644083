"""Each method's whole step against its bare forward and backward passes, timed in turns in one process."""

import statistics
import tempfile
import time
from contextlib import ExitStack

import lightning as L
import torch

import ssl_mismatch
from ssl_mismatch import MismatchDataModule, make_trainer, methods
from ssl_mismatch.checkpoints import argument_names
from timing import random_data

# The presets' shapes: the image's side and channels, labeled images, the pool ratio, and steps to time.
SHAPES = {"wrn_28_2": (32, 3, 50, 1, 4), "small_cnn": (28, 1, 32, 2, 40)}
LAST_STAGE = {"first_stage": 0, "detector_only": 0, "detector_start": 0, "warmup": 0, "filter_interval": 10**6}
# These differentiate inside their loss, which cannot be replayed. Their bare step is `losses` on ready views.
INNER_GRADIENTS = ("VAT", "DS3L", "CAFA")
WARM_UP = 2


class InTurns(L.Callback):
    """Notes what the first step passes through the encoder and the heads, and replays that between the steps."""

    def __init__(self):
        self.passes, self.whole, self.bare, self.clock = [], [], [], None

    def on_train_start(self, trainer, model):
        self.hooks = ExitStack()
        for network in (model.network, model.ema.network):
            for part in (network.encoder, network.classifier, *network.heads.values()):
                self.hooks.enter_context(part.register_forward_hook(self.note))

    def note(self, part, inputs, output):
        inputs = [tensor.detach().clone().requires_grad_(tensor.requires_grad) for tensor in inputs]
        self.passes.append((part, inputs, output.requires_grad, output.dtype))

    def on_train_batch_start(self, trainer, model, raw, batch_idx):
        if batch_idx <= 1:  # the first step may also pass over the pool
            self.passes = []
            return
        self.hooks.close()
        if batch_idx > WARM_UP:
            self.whole.append(time.perf_counter() - self.clock)
        batch = model.make_views(raw) if type(model).__name__ in INNER_GRADIENTS else None
        start = time.perf_counter()
        self.replay(model, batch)
        self.bare.append(time.perf_counter() - start)
        model.zero_grad()
        self.clock = time.perf_counter()

    def replay(self, model, batch):
        if batch:
            with model._precision():
                return sum(model.losses(batch).values()).backward()
        outputs = []
        for part, inputs, trained, dtype in self.passes:
            reduced = dtype != torch.float32
            with torch.set_grad_enabled(trained), torch.autocast("cpu", dtype if reduced else None, enabled=reduced):
                outputs.append(part(*inputs))
        outputs = [output for output in outputs if output.requires_grad]
        return torch.autograd.backward(outputs, [torch.full_like(output, 1e-3) for output in outputs])


def seconds(method, backbone):
    size, channels, batch_size, ratio, steps = SHAPES[backbone]
    kind, timer = getattr(ssl_mismatch, method), InTurns()
    with tempfile.TemporaryDirectory() as folder:
        settings = random_data(folder, size, channels, per_class=40)
        data = MismatchDataModule(**settings, batch_size=batch_size, unlabeled_ratio=ratio)
        model = kind(6, backbone=backbone, **{k: v for k, v in LAST_STAGE.items() if k in argument_names(kind)})
        quiet = {"logger": False, "enable_report": False, "enable_progress_bar": False, "limit_val_batches": 0}
        limit = L.pytorch.callbacks.LambdaCallback(
            on_train_batch_end=lambda trainer, *_: setattr(trainer, "should_stop", len(timer.whole) == steps)
        )
        make_trainer(1500, f"{folder}/run", accelerator="cpu", callbacks=[timer, limit], **quiet).fit(
            model, datamodule=data
        )
    return statistics.median(timer.whole), statistics.median(timer.bare)


def rows():
    for method in methods.__all__:
        row = {"method": method}
        for backbone in SHAPES:
            row[backbone], row[f"{backbone}_bare"] = seconds(method, backbone)
        yield row
