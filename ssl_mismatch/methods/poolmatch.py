"""This project's own method, which is unpublished. docs/methods/poolmatch.md has its reasons and its ablation."""

from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ssl_mismatch.callbacks.memories import MemoryBank, RunningMean
from ssl_mismatch.callbacks.pool_filter import PoolFilter
from ssl_mismatch.data.split import DataInfo
from ssl_mismatch.data.stream import RawBatch
from ssl_mismatch.devices import gather
from ssl_mismatch.messages import require, say
from ssl_mismatch.methods.base import Batch, Method
from ssl_mismatch.networks.heads import Metric, NearestLabeled
from ssl_mismatch.networks.network import Network, evaluating

RAMP_UP = 0.05
REFERENCE_VIEWS = 1024  # strong views of labeled images, among which each pool image is ranked
SURE_RANK, SURE_SHARE = 0.8, 0.7  # about this share of a shared class ranks so high, and few unknown images do
LIKELY_RANK = 0.65  # a quota never counts more images than rank so high
JUNK_RANK, JUNK_SHARE = 0.15, 0.1  # images under this rank make up this share of the draws at most
LEAST_KNOWN_SHARE = 0.1  # a pool with less is ignored
LEAST_QUOTA, LEAST_SPARE_SHARE = 0.006, 0.05  # the first is shared among the classes
ROWS_PER_OUTPUT, BALANCING_ROUNDS = 4, 5
LEAST_SCORE = 0.01  # the unknown score is on a log scale, or all known images would share one bar of a histogram

POOL_SAMPLE, NEIGHBORS = 8192, 10  # for the metric on frozen features
RIDGE, CLASS_MEANS_WEIGHT, LARGEST_RATIO = 0.1, 0.1, 10


class PoolMatch(Method):
    """Unknown images go to spare outputs, by quotas that are counted before the pool can sway the network.

    On a frozen backbone the pool gives no labels at all: it only shapes the metric under a linear classifier.

    Args:
        warmup: The share of the run with labeled images alone, after which the pool is judged.
        judge: Give each image a prior of being known, and count the quotas. False gives all outputs one quota.
        spare_outputs: Outputs for unknown images. By default as many as classes, and 10 at least.
        balance: How far the targets are pushed towards the quotas, from 0 to 1.
        temperature: Sharpens the targets.
        pool_weight: The weight of the targets for the head with the spare outputs.
        classifier_weight: The weight of their known part for the classifier.
        patience: Both weights are scaled by the labeled images' mean probability to this power.
        whitening: On a frozen backbone, shrink the directions in which neighbors in the pool differ.
        emphasis: On a frozen backbone, the power by which the directions that tell groups apart are stretched.
    """

    pool_views = ("weak", "strong", "strong")
    traceable = True
    known_prior: Tensor
    quotas: Tensor

    def __init__(
        self,
        num_classes: int,
        warmup: float = 0.2,
        judge: bool = True,
        spare_outputs: int | None = None,
        balance: float = 0.8,
        temperature: float = 0.5,
        pool_weight: float = 5.0,
        classifier_weight: float = 1.0,
        patience: float = 2.0,
        whitening: bool = True,
        emphasis: float = 0.35,
        **recipe: Any,
    ) -> None:
        super().__init__(num_classes, **recipe)
        self.spare_outputs = max(10, num_classes) if spare_outputs is None else spare_outputs
        require(self.spare_outputs >= 1 and temperature > 0, "spare_outputs and temperature must be above 0.")
        require(0 <= balance <= 1 and 0 <= warmup < 1, "balance and warmup must be from 0 to 1.")
        self.warmup, self.judge, self.balance, self.temperature = warmup, judge, balance, temperature
        self.pool_weight, self.classifier_weight, self.patience = pool_weight, classifier_weight, patience
        self.whitening, self.emphasis = whitening, emphasis
        if self.network.frozen:
            self.pool_views = ()  # type: ignore[assignment]
            self.network.classifier = nn.Sequential(Metric(self.network.width), self.network.classifier)
        else:
            self.network.heads["open"] = nn.Linear(self.network.width, num_classes + self.spare_outputs)
            self.fit = RunningMean(torch.tensor(1 / num_classes), decay=0.98)
        self.in_use = PoolFilter()

    @property
    def needs_pool(self) -> bool:
        return False

    @property
    def uses_pool(self) -> bool:
        return bool(self.info and self.info.pool_size > (NEIGHBORS if self.network.frozen else 0))

    def prepare(self, info: DataInfo) -> None:
        if not self.network.frozen:
            outputs = self.num_classes + self.spare_outputs
            self.recent = MemoryBank(max(info.pool_batch, ROWS_PER_OUTPUT * outputs), outputs)
            self.in_use.reset(info.pool_size)
            self.nearest_labeled = NearestLabeled(sum(info.labeled_counts), self.network.width)
            self.register_buffer("known_prior", torch.full((info.pool_size,), 0.5))
            self.register_buffer("quotas", torch.full((outputs,), 1 / outputs))

    def on_fit_start(self) -> None:
        super().on_fit_start()
        if not self.uses_pool:
            say("The pool is empty or tiny, so PoolMatch learns from the labeled images alone.")
        elif self.network.frozen and not self.steps_done:
            self._learn_metric()

    def before_step(self) -> None:
        if self.pool_views and self.uses_pool and self.steps_since(self.warmup) == 0:
            self.in_use.update(self._judge_pool() if self.judge else torch.ones_like(self.in_use.kept))

    def make_views(self, raw: RawBatch) -> Batch:
        if not self.in_use.count:
            return Batch(self.labeled_view(raw), raw.labels, (), raw.pool_indices)
        return super().make_views(self.in_use.refill(raw, self.data.split.pool))

    def losses(self, batch: Batch) -> dict[str, Tensor]:
        classifier, known = self.network.classifier, slice(self.num_classes)
        labeled, *strong_views = self.network.embed_together(batch.labeled, *batch.pool[1:])
        terms = {"supervised": F.cross_entropy(classifier(labeled), batch.labels)}
        if self.network.frozen:
            return terms
        head = self.network.heads["open"]
        # Until the pool is used, the encoder and the classifier learn exactly as the floor's do.
        terms["supervised_open"] = F.cross_entropy(head(labeled if batch.pool else labeled.detach()), batch.labels)
        fit = self.fit.update(gather(terms["supervised"][None]).mean().neg().exp())
        if not batch.pool:
            return terms

        with torch.no_grad(), self.network.frozen_statistics():
            targets = self._targets(head(self.network.embed(batch.pool[0])), self.known_prior[batch.pool_indices])
        self.note_pool(batch, targets[:, known].argmax(1), targets[:, known].sum(1))
        self.note("quota", self.quotas[known].clone())
        strong, targets = torch.cat(strong_views), targets.repeat(len(strong_views), 1)
        # The pool gets only the capacity that the labeled images can spare.
        weight = self.ramp(RAMP_UP, start=self.warmup) * fit**self.patience
        # With the quotas added, the classifier gains nothing by favoring shared classes over private ones.
        adjusted_logits = classifier(strong) + self.quotas[known].log()
        return terms | {
            "open": weight * self.pool_weight * F.cross_entropy(head(strong), targets),
            "classes": weight * self.classifier_weight * F.cross_entropy(adjusted_logits, targets[:, known]),
        }

    def unknown_score(self, network: Network, features: Tensor) -> Tensor:
        """-log P(known), plus the distance to the nearest labeled image, which tells even if the judge was fooled."""
        known, spare = network.heads["open"](features).split([self.num_classes, self.spare_outputs], dim=1)
        log_odds = spare.logsumexp(1) - known.logsumexp(1)
        score = (F.softplus(log_odds) + self.nearest_labeled(features) + LEAST_SCORE).log()
        return torch.where(self.nearest_labeled.references.any(), score, log_odds)  # none before the first validation

    def on_validation_start(self) -> None:
        if self.trainer.state.fn == "fit" and not (self.trainer.sanity_checking or self.network.frozen):
            self.keep_labeled()

    def score_labeled(self) -> Tensor:
        self.keep_labeled()
        with self.nearest_labeled.skipping_copies():
            return super().score_labeled()

    def _judge_pool(self) -> Tensor:
        """Set the priors and the quotas, and return which images to use.

        An image's prior of being known is the rank of its top logit among strong views of labeled images.
        """
        network, labeled = self.ema.network, self.data.split.labeled
        references = labeled.where(np.arange(REFERENCE_VIEWS) * len(labeled) // REFERENCE_VIEWS)
        with torch.random.fork_rng(devices=[]):  # so that this step's labeled views stay the floor's
            reference_tops = self.map_images(references, lambda images: network(self.views.strong(images)).amax(1))
        tops, classes = self.map_images(self.data.split.pool, lambda images: torch.stack(network(images).max(1), 1)).T
        ranks = torch.searchsorted(reference_tops.sort().values, tops.contiguous())
        self.known_prior.copy_((ranks + 1) / (REFERENCE_VIEWS + 2))

        # Much junk would take over BatchNorm's statistics. A little teaches the spare outputs what it is.
        junk = self.known_prior < JUNK_RANK
        used = ~junk | (junk.cumsum(0) <= JUNK_SHARE * (~junk).sum())
        sure, likely = (
            classes[self.known_prior > rank].long().bincount(minlength=self.num_classes)
            for rank in (SURE_RANK, LIKELY_RANK)
        )
        shares = torch.minimum(sure / SURE_SHARE, likely) / used.sum().clamp(min=1)
        if shares.sum() < LEAST_KNOWN_SHARE:
            say("Hardly any pool image looks like a labeled class, so PoolMatch goes on without the pool.")
            return torch.zeros_like(used)
        shares = shares.clamp(min=LEAST_QUOTA / self.num_classes)
        shares *= ((1 - LEAST_SPARE_SHARE) / shares.sum()).clamp(max=1)
        self.quotas.copy_(torch.cat([shares, ((1 - shares.sum()) / self.spare_outputs).expand(self.spare_outputs)]))
        return used

    def _targets(self, logits: Tensor, known_prior: Tensor) -> Tensor:
        """Sharpened predictions times the prior, pushed towards the quotas over the latest images (Sinkhorn)."""
        known, spare = known_prior[:, None].expand(-1, self.num_classes), 1 - known_prior[:, None]
        scores = logits / self.temperature + torch.cat([known, spare.expand(-1, self.spare_outputs)], dim=1).log()
        self.recent.update(scores)
        bias = torch.zeros_like(self.quotas)
        for _ in range(BALANCING_ROUNDS):
            log_use = (self.recent.rows + bias).log_softmax(1).logsumexp(0).log_softmax(0)
            bias = self.balance * (bias + self.quotas.log() - log_use)
            bias[: self.num_classes].clamp_(max=0)  # a class that is pushed to fill its quota swallows its neighbors
        return (scores + bias).softmax(1)

    def _learn_metric(self) -> None:
        """Neighbors in the pool mostly share a class, known or not. So what they differ in is noise."""
        split = self.data.split
        with evaluating(self.network.encoder):
            sample = split.pool.where(np.argsort(split.pool.digests)[:POOL_SAMPLE])  # whatever the files' order
            pool, labeled = (self.map_images(images, self.network.embed).cpu() for images in (sample, split.labeled))
        membership = F.one_hot(torch.from_numpy(split.labeled.labels)).float()
        class_means = F.normalize(membership.T, p=1) @ labeled

        neighbors = (pool @ pool.T).fill_diagonal_(-torch.inf).topk(NEIGHBORS).indices
        noise = torch.stack([_second_moment(pool - pool[column]) for column in neighbors.T]).mean(0) / 2
        identity = torch.eye(len(noise))
        ridge = (RIDGE + len(noise) / len(pool)) * noise.diagonal().mean().clamp(min=1e-8) * identity
        variances, axes = torch.linalg.eigh(noise + ridge)
        whiten = axes * variances.rsqrt() if self.whitening else identity

        # The class means speak for the private classes, of which the pool shows nothing.
        spread = pool.T.cov() + CLASS_MEANS_WEIGHT * class_means.T.cov() + ridge
        ratios, axes = torch.linalg.eigh(whiten.T @ spread @ whiten)
        matrix = whiten @ axes * (ratios / ratios.median()).clamp(1, LARGEST_RATIO) ** self.emphasis
        for network in (self.network, self.ema.network):
            network.classifier.get_submodule("0").load_state_dict({"center": class_means.mean(0), "matrix": matrix})


def _second_moment(rows: Tensor) -> Tensor:
    return rows.T @ rows / len(rows)
