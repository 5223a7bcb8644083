import math
from collections import deque

import lightning as L
import pytest
import torch
from helpers import differences, toy_data, train
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import balanced_accuracy_score, roc_auc_score

from ssl_mismatch import (
    AdaptiveThresholdCallback,
    CurriculumThreshold,
    FixedThreshold,
    PercentileThreshold,
    PrototypeQueueCallback,
)
from ssl_mismatch.callbacks.metrics import Judged, auroc, held_out_metrics, keeping
from ssl_mismatch.networks.convolutional import WideResNet

batch_sizes = st.lists(st.integers(1, 12), min_size=1, max_size=6)


@given(batch_sizes, st.integers(1, 5), st.integers(0, 99))
def test_queues_are_first_in_first_out(sizes, length, seed):
    torch.manual_seed(seed)
    queue, reference = PrototypeQueueCallback(3, 2, length), [deque(maxlen=length) for _ in range(3)]
    for size in sizes:
        embeddings, classes, keep = torch.randn(size, 2), torch.randint(3, (size,)), torch.rand(size) < 0.7
        queue.update(embeddings, classes, keep)
        for embedding, k in zip(embeddings[keep], classes[keep], strict=True):
            reference[k].append(embedding)
        for members, prototype, similarity in zip(reference, *queue.summary(), strict=True):
            stacked = torch.stack(list(members)) if members else torch.zeros(1, 2)
            torch.testing.assert_close(prototype, stacked.mean(0))
            torch.testing.assert_close(similarity, (stacked @ stacked.mean(0) / 0.95).exp().mean(), rtol=1e-4, atol=0)


@given(batch_sizes, st.integers(1, 20), st.sampled_from([0, 0.25, 0.5, 1]))
def test_percentile_is_that_of_the_latest_confidences(sizes, bank_size, progress):
    torch.manual_seed(0)
    callback = AdaptiveThresholdCallback(PercentileThreshold(bank_size, 0.125, 0.875, growth_span=0.5))
    callback.progress.fill_(progress)
    assert callback.mask(torch.eye(3)).sum() == 0
    bank, share = deque(maxlen=bank_size), 0.125 + 0.75 * min(1, progress / 0.5)
    for size in sizes:
        probabilities = torch.randn(size, 4).softmax(1)
        callback.update(probabilities)
        bank.extend(probabilities.amax(1).tolist())
        assert callback.thresholds() == sorted(bank, reverse=True)[max(1, round(share * len(bank))) - 1]


def test_growths_share_their_ends_and_differ_between():
    def shares(growth):
        return PercentileThreshold(1, 0.05, 0.8, 1, growth).share(torch.tensor([0, 0.5, 1])).tolist()

    slow, linear, fast = map(shares, ("exponential", "linear", "logarithmic"))
    assert all(curve[::2] == pytest.approx([0.05, 0.8]) for curve in (slow, linear, fast))
    assert slow[1] < linear[1] == pytest.approx(0.425) and linear[1] < fast[1]
    assert shares("constant") == pytest.approx([0.8] * 3)


@given(batch_sizes, st.integers(0, 99))
def test_curriculum_follows_flexmatch(sizes, seed):
    torch.manual_seed(seed)
    callback, table = AdaptiveThresholdCallback(CurriculumThreshold(3, pool_size=7, threshold=0.7)), [-1] * 7
    for size in sizes:
        probabilities, indices = (2 * torch.randn(size, 3)).softmax(1), torch.randint(7, (size,))
        callback.update(probabilities, indices)
        for row, index in zip(probabilities, indices, strict=True):
            if row.max() >= 0.7:
                table[index] = row.argmax().item()
        learned = [table.count(k) / max(table.count(entry) for entry in range(-1, 3)) for k in range(3)]
        assert callback.thresholds().tolist() == pytest.approx([0.7 * beta / (2 - beta) for beta in learned])


def test_state_stays_float32_under_autocast():
    queue = PrototypeQueueCallback(2, 2, 4)
    queue.update(torch.tensor([[0.6, 0.8], [0.951, 0.309]]), torch.tensor([0, 1]))
    with torch.autocast("cpu", torch.bfloat16):
        inside = queue.summary()
        mask = AdaptiveThresholdCallback(FixedThreshold(0.95)).mask(torch.tensor([[0.951, 0.049], [0.949, 0.051]]))
    assert torch.equal(inside.similarity, queue.summary().similarity)
    assert mask.tolist() == [1, 0]


def test_callbacks_given_to_the_trainer_alone_are_saved_and_restored():
    class Stranger(L.LightningModule):
        def __init__(self):
            super().__init__()
            self.layer = torch.nn.Linear(2, 2)

        def training_step(self, batch):
            for scale, callback in enumerate(self.trainer.callbacks[:2], start=1):
                callback.update((scale * batch).softmax(1))
            return self.layer(batch).sum()

        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters(), 0.1)

    def fit(**arguments):
        callbacks = [AdaptiveThresholdCallback(PercentileThreshold(8), name=name) for name in ("fine", "coarse")]
        trainer = L.Trainer(max_steps=2, accelerator="cpu", callbacks=list(callbacks), logger=False)
        trainer.fit(Stranger(), torch.utils.data.DataLoader(torch.randn(6, 2), batch_size=3), **arguments)
        trainer.save_checkpoint("stranger.ckpt")
        return [callback.policy.bank.tolist() for callback in callbacks]

    first = fit()
    assert first[0] != first[1]
    assert fit(ckpt_path="stranger.ckpt") == first


def test_without_decay_the_average_is_the_live_network(toy):
    data = toy_data(toy)
    model, _ = train("FixMatch", data, 5, model_arguments={"ema_decay": 0})
    images = data.split.test.take(slice(None))
    assert torch.equal(model(images), model.network.eval()(images))


def test_the_average_warms_up(toy):
    class Reference(L.Callback):
        def on_train_start(self, trainer, module):
            self.average = module.network.classifier.weight.detach().clone()

        def on_train_batch_end(self, trainer, module, *_):
            decay = min(0.3, trainer.global_step / (trainer.global_step + 9))
            self.average = decay * self.average + (1 - decay) * module.network.classifier.weight.detach()

    reference = Reference()
    model, _ = train("Supervised", toy_data(toy), 8, model_arguments={"ema_decay": 0.3}, callbacks=[reference])
    torch.testing.assert_close(model.ema.network.classifier.weight, reference.average)
    assert differences(model.ema.network.state_dict(), model.network.state_dict())


def test_ccpls_saved_prototypes_match_the_averaged_network(toy):
    data = toy_data(toy)
    model, _ = train("CCPL", data, 60)
    network, labeled = model.ema.network, data.split.labeled
    embeddings = network.heads["projector"](network.embed(labeled.take(slice(None))))
    own = network.heads["prototypes"].centers[labeled.labels]
    assert torch.cosine_similarity(embeddings, own).min() > 0.95


def test_metrics_against_scikit_learn():
    torch.manual_seed(0)
    truth, predicted = torch.randint(-2, 3, (200,)), torch.randint(3, (200,))
    scores = 60 + torch.randn(200) + (truth < 0)  # large enough to tie in a sigmoid
    metrics = held_out_metrics(Judged(torch.arange(200), predicted, scores, truth), "abcd", threshold=61)
    known = truth >= 0
    assert metrics["accuracy"] == pytest.approx((predicted == truth)[known].float().mean().item())
    for name, label in (("auroc_seen", -1), ("auroc_unseen", -2)):
        rows = known | (truth == label)
        assert metrics[name] == pytest.approx(roc_auc_score(~known[rows], scores[rows]), abs=1e-6)
    open_set = balanced_accuracy_score(truth.clamp(min=-1), torch.where(scores > 61, -1, predicted))
    assert metrics["open_set_accuracy"] == pytest.approx(open_set)
    assert metrics["recall/b"] == pytest.approx((predicted[truth == 1] == 1).float().mean().item())
    assert math.isnan(metrics["recall/d"])


def test_a_perfect_detector_scores_one_and_a_missing_side_nothing():
    assert auroc(torch.tensor([-9.0, -8.0]), torch.tensor([-1.0])) == 1
    assert math.isnan(auroc(torch.ones(3), torch.ones(0)))


def test_the_threshold_keeps_the_stated_share_of_new_images():
    torch.manual_seed(0)
    kept = [keeping(torch.rand(39), 0.95) for _ in range(500)]  # of uniform scores, a threshold is its own share
    assert sum(kept) / 500 == pytest.approx(0.95, abs=0.005)


@pytest.mark.parametrize(("width", "classes", "parameters"), [(2, 10, 1_467_610), (8, 100, 23_401_012)])
def test_wide_resnets_have_the_published_size(width, classes, parameters):
    encoder = WideResNet(28, width)
    encoder(torch.randn(2, 3, 8, 8)).sum().backward()
    assert sum(weight.numel() for weight in encoder.parameters()) + (64 * width + 1) * classes == parameters
    assert all(weight.grad is not None for weight in encoder.parameters())
