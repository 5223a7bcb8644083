"""What every method shares: the recipe, the step around its losses, and prediction."""

import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any, Self

import lightning as L
import torch
from torch import Tensor, nn

from ssl_mismatch.augment import ViewName, Views
from ssl_mismatch.callbacks.ema import MovingAverage
from ssl_mismatch.callbacks.evaluation import Evaluation
from ssl_mismatch.callbacks.finite_guard import FiniteGuard
from ssl_mismatch.callbacks.state import StateCallback, starts_step, total_steps
from ssl_mismatch.callbacks.step_log import PoolUse, StepLog
from ssl_mismatch.data.images import ImageSet
from ssl_mismatch.data.module import SplitDataModule
from ssl_mismatch.data.split import DataInfo
from ssl_mismatch.data.stream import EvaluationBatch, RawBatch
from ssl_mismatch.devices import gather, joined, send
from ssl_mismatch.messages import InputError, listed, require
from ssl_mismatch.methods import saving
from ssl_mismatch.methods.batch import Batch, Prediction
from ssl_mismatch.methods.checks import check_trainer
from ssl_mismatch.methods.optimizer import clip_pretrained_gradients, sgd_with_cosine_decay
from ssl_mismatch.networks.backbones import build_backbone
from ssl_mismatch.networks.embedding import make_embedder
from ssl_mismatch.networks.heads import NearestLabeled
from ssl_mismatch.networks.network import AUTOCAST_DTYPES, Network, evaluating


class Method(L.LightningModule):
    """A method names its `pool_views` and defines `losses`. The arguments here are the shared recipe.

    Args:
        num_classes: The number of known classes.
        backbone: small_cnn, wrn_DEPTH_WIDTH, a timm name, module:Class, or a module that maps images to features.
        pretrained: For a timm backbone: true for the hub's weights, a weights file, or false.
        finetune: Train a pretrained backbone too, at a hundredth of lr. Otherwise it is frozen.
        input_size: The side in pixels at which the backbone sees images. By default its own, or the data's.
        lr: The first learning rate of SGD with Nesterov momentum. It decays along a cosine.
        weight_decay: For convolution and linear weights.
        ema_decay: The largest decay of the averaged network, which every evaluation uses.
        labeled_strong_share: The share of labeled images that get the strong view in place of the weak one.
        known_share: The share of known images that the unknown threshold keeps.
    """

    pool_views: tuple[ViewName, ...] = ()
    uses_hierarchy = False
    traceable = False  # `losses` compiles into one graph that serves every step
    progress: Tensor  # the share of the run that is done

    def __init__(
        self,
        num_classes: int,
        backbone: str | nn.Module = "wrn_28_2",
        pretrained: bool | str = True,
        finetune: bool = False,
        input_size: int | None = None,
        lr: float = 0.03,
        weight_decay: float = 5e-4,
        ema_decay: float = 0.999,
        labeled_strong_share: float = 0.5,
        known_share: float = 0.95,
    ) -> None:
        super().__init__()
        require(num_classes >= 2, f"num_classes must be 2 or more, not {num_classes}.")
        require(lr > 0 and weight_decay >= 0, "lr must be above 0, and weight_decay 0 or more.")
        require(0 <= labeled_strong_share <= 1, "labeled_strong_share must be from 0 to 1.")
        self.save_hyperparameters(ignore="backbone", logger=False)  # a subclass's arguments too
        self.hparams["backbone"] = saving.backbone_name(backbone)
        self.num_classes, self.lr, self.weight_decay = num_classes, lr, weight_decay
        self.labeled_strong_share = labeled_strong_share
        self.network = Network(build_backbone(backbone, pretrained, input_size), num_classes, finetune)
        self.ema = MovingAverage(ema_decay)
        self.guard, self.step_log, self.evaluation = FiniteGuard(), StepLog(), Evaluation(known_share)
        self.register_buffer("progress", torch.zeros(()), persistent=False)
        self.info: DataInfo | None = None
        self.steps_done = 0
        self.compiled_losses: Callable[[Batch], dict[str, Tensor]] | None = None
        self._notes: dict[str, Tensor] = {}
        self._pool_use: PoolUse | None = None

    # What a method defines

    def losses(self, batch: Batch) -> dict[str, Tensor]:
        """The named terms whose sum is the loss."""
        raise NotImplementedError(f"{type(self).__name__} must define losses(batch).")

    def prepare(self, info: DataInfo) -> None:
        """Build whatever has a size that depends on the data. Called before training, and on loading."""

    def before_step(self) -> None:
        """Work between steps, such as a pass over the pool. Unlike the step, it may wait for the device."""

    def make_views(self, raw: RawBatch) -> Batch:
        labeled = self.labeled_view(raw)
        pool = tuple(self.views.make(name, raw.pool) for name in self.pool_views)
        return Batch(labeled, raw.labels, pool, raw.pool_indices)

    def unknown_score(self, network: Network, features: Tensor) -> Tensor:
        """Higher for an image of no known class."""
        return -network.classifier(features).amax(1)

    def score_labeled(self) -> Tensor:
        """The unknown scores that set the threshold where there are no validation images."""
        return self.map_images(self.data.split.labeled, lambda images: self.predict(images).unknown_score)

    @property
    def uses_pool(self) -> bool:
        return bool(self.pool_views)

    @property
    def needs_pool(self) -> bool:
        """Whether an empty pool is an error."""
        return self.uses_pool

    # What a method may use

    def labeled_view(self, raw: RawBatch) -> Tensor:
        return raw.labeled if raw.labeled.ndim == 2 else self.views.labeled(raw.labeled, self.labeled_strong_share)

    def ramp(self, span: float, start: float = 0.0) -> Tensor:
        """Rises from 0 to 1 over the share `span` of the run that follows the share `start`."""
        return ((self.progress - start) / span).clamp(0, 1) if span > 0 else (self.progress >= start).float()

    def steps_since(self, start: float) -> int:
        """Steps since the share `start` of the run, negative before it. For stages and periodic work."""
        return self.global_step - round(start * total_steps(self.trainer))

    def is_due(self, start: float, interval: int | None, share: float) -> bool:
        """From the share `start` of the run on, every `interval` steps, or else every `share` of the run."""
        steps = self.steps_since(start)
        return steps >= 0 and steps % (interval or max(1, round(share * total_steps(self.trainer)))) == 0

    def note(self, name: str, value: Tensor) -> None:
        """Log a scalar, or a value for each class, if this turns out to be a logging step."""
        self._notes[name] = value.detach()

    def note_pool(self, batch: Batch, pseudo_labels: Tensor, weights: Tensor | None = None) -> None:
        weights = torch.ones_like(pseudo_labels, dtype=torch.float32) if weights is None else weights.detach()
        self._pool_use = PoolUse(batch.pool_indices, pseudo_labels, weights)

    def map_images(self, images: ImageSet, function: Callable[[Tensor], Tensor]) -> Tensor:
        """Apply a function to a whole set without gradient. The ranks share the work, and all get the result."""
        with torch.no_grad(), self._precision():
            batches = self.data.evaluation_stream({"images": images})
            results = joined((function(send(batch.images, self.device)) for batch in batches), len(images))
        return gather(results)[: len(images)]

    def score_pool(self) -> Tensor:
        """The averaged network's `unknown_score` for every pool image."""
        network = self.ema.network
        return self.map_images(self.data.split.pool, lambda images: self.unknown_score(network, network.embed(images)))

    def keep_labeled(self) -> None:
        """Give `nearest_labeled` the averaged network's features."""
        with evaluating(self.ema.network.encoder):
            self.nearest_labeled.keep(self.map_images(self.data.split.labeled, self.ema.network.embed))

    @property
    def data(self) -> SplitDataModule:
        data = getattr(self.trainer, "datamodule", None)
        if not isinstance(data, SplitDataModule):
            raise InputError("Pass a MismatchDataModule or a FolderDataModule to the Trainer as datamodule.")
        return data

    # Prediction

    def predict(self, images: Tensor) -> Prediction:
        """The EMA network's answer for (N, C, H, W) images on a scale of 0 to 255."""
        require(self.info is not None, "The model has not been trained or loaded yet.")
        network = self.ema.network.eval() if self.ema.network.training else self.ema.network
        features = network.embed(images)
        score = self.nearest_labeled(features) if network.frozen else self.unknown_score(network, features)
        return Prediction(network.classifier(features), score)

    def forward(self, images: Tensor) -> Tensor:
        return self.predict(images).logits

    def describe_backbone(self) -> str:
        traits = {"pretrained": self.network.pretrained, "frozen": self.network.frozen}
        return ", ".join([self.hparams["backbone"], *(trait for trait, holds in traits.items() if holds)])

    # Lightning's hooks

    def configure_callbacks(self) -> list[L.Callback]:
        own = [module for module in self.modules() if isinstance(module, StateCallback)]
        return [self.guard, *own, self.step_log, self.evaluation]

    def setup(self, stage: str) -> None:
        network, trainer = self.network, self.trainer
        check_trainer(trainer, network)
        embeds_once = network.cacheable and not self.pool_views
        dtype = AUTOCAST_DTYPES.get(trainer.precision)
        embedder = make_embedder(network, trainer.strategy.root_device, dtype) if embeds_once else None
        self.data.serve(network.framing, embedder)
        require(
            self.data.num_classes == self.num_classes,
            f"The model has {self.num_classes} classes, but the data has {self.data.num_classes}.",
        )
        if stage == "fit" and not len(self.data.split.validation):
            trainer.limit_val_batches = 0  # Lightning warns of an empty loader
        if stage == "fit" and self.data.info != self.info:
            require(
                self.data.info.pool_size > 0 or not self.needs_pool,
                f"The pool is empty, and {type(self).__name__} needs one. Give it images, or use Supervised.",
            )
            self.bind(self.data.info)

    def bind(self, info: DataInfo) -> None:
        self.info, self.views = info, Views(info.flip)
        if not self.network.own_normalization:
            self.network.normalize_by(info.mean, info.std)
        if self.network.frozen:
            self.nearest_labeled = NearestLabeled(sum(info.labeled_counts), self.network.width)
        self.prepare(info)
        self.ema.follow(self.network)

    def configure_optimizers(self) -> Any:
        return sgd_with_cosine_decay(self, self.network, self.lr, self.weight_decay, total_steps(self.trainer))

    def on_fit_start(self) -> None:
        if self.network.frozen:
            self.keep_labeled()
            self.evaluation.calibrate(self.nearest_labeled.leave_one_out(), "cross-fitting")

    def on_train_start(self) -> None:
        self.train()

    def training_step(self, raw: RawBatch, batch_idx: int) -> dict[str, Any]:
        torch.default_generator.manual_seed(raw.seed)  # views and dropout then resume exactly
        if self.device.type == "cuda":
            torch.cuda.manual_seed(raw.seed)
        self.progress.fill_(self.global_step / total_steps(self.trainer))
        self._notes, self._pool_use = {}, None
        with self._precision():
            if starts_step(self.trainer, batch_idx):
                self.before_step()
            start = time.perf_counter()
            batch = self.make_views(raw)
            view_seconds = time.perf_counter() - start
            terms = (self.compiled_losses or self.losses)(batch)
        loss = torch.stack(list(terms.values())).sum()
        if self.trainer.world_size > 1:  # DDP wants a gradient even for a head that this stage leaves idle
            heads = (*self.network.classifier.parameters(), *self.network.heads.parameters())
            loss = loss + 0 * torch.stack([weight.flatten()[0] for weight in heads]).sum()
        return {
            "loss": loss,
            "terms": {name: term.detach() for name, term in terms.items()},
            "step": self.global_step + 1,
            "view_seconds": view_seconds,
            "notes": self._notes,
            "pool_use": self._pool_use,
        }

    def on_before_optimizer_step(self, optimizer: Any) -> None:
        clip_pretrained_gradients(self.network)

    def on_train_batch_end(self, outputs: Any, batch: Any, batch_idx: int) -> None:
        self.steps_done = self.global_step

    def validation_step(self, batch: EvaluationBatch, batch_idx: int) -> dict[str, Tensor]:
        if batch_idx == 0 and self.info and self.info.class_names != list(self.data.class_names):
            ours, theirs = listed(self.info.class_names), listed(self.data.class_names)
            raise InputError(f"The model knows the classes {ours}, but the data has {theirs}.")
        with self._precision():
            return self.predict(batch.images)._asdict()

    def test_step(self, batch: EvaluationBatch, batch_idx: int) -> dict[str, Tensor]:
        return self.validation_step(batch, batch_idx)

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        saving.add_record(self, checkpoint)

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        saving.apply_record(self, checkpoint)

    @classmethod
    def load_from_checkpoint(cls, checkpoint_path: str | Path, map_location: Any = None, **arguments: Any) -> Self:  # type: ignore[override]
        """Rebuild a trained model, on the CPU by default. `Method.load_from_checkpoint` opens any of ours."""
        return saving.load(cls, checkpoint_path, arguments).to(map_location or "cpu")

    @contextmanager
    def _precision(self) -> Iterator[None]:
        """The Trainer's precision for the encoders, and float32 for everything else."""
        with ExitStack() as stack:
            stack.enter_context(torch.autocast(self.device.type, enabled=False))
            for network in (self.network, self.ema.network):
                stack.enter_context(network.encoder_precision(AUTOCAST_DTYPES.get(self.trainer.precision)))
            yield
