from math import exp, log

import numpy as np
import pytest
import torch
from helpers import TinyEncoder, differences, toy_data, train
from reference import (
    apply,
    argmax,
    close_to,
    cross_entropy,
    logits_of,
    mean,
    one_step,
    soft_cross_entropy,
    softmax,
)
from scipy.linalg import eigh
from scipy.spatial.distance import cosine

from ssl_mismatch import Method


def test_the_terms(toy):
    model, before, batch, features, terms = one_step("PoolMatch", toy, steps=40, progress=0.225, spare_outputs=2)
    labeled, _, *strong = logits_of(model, features)
    open_labeled, weak, *open_strong = (apply(model.network.heads["open"], part) for part in features)
    quotas, priors = model.quotas.tolist(), model.known_prior[batch.pool_indices].tolist()
    scores = [
        [z / 0.5 + log(g if k < 3 else 1 - g) for k, z in enumerate(row)] for row, g in zip(weak, priors, strict=True)
    ]
    bank, bias = model.recent.rows.tolist(), [0] * 5
    assert len(bank) == 20 and any(row == close_to(scores[0]) for row in bank)

    def biased(row):
        return softmax([score + b for score, b in zip(row, bias, strict=True)])

    for _ in range(5):
        bias = [0.8 * (bias[k] + log(quotas[k] / mean(biased(row)[k] for row in bank))) for k in range(5)]
        bias = [min(b, 0) for b in bias[:3]] + bias[3:]
    targets = [biased(row) for row in scores] * 2
    supervised = cross_entropy(labeled, batch.labels)
    weight = 0.5 * (0.82 * before["fit"].value.item() + 0.18 * exp(-supervised)) ** 2  # the 41st value: 9 / 50
    adjusted = [[z + log(quotas[k]) for k, z in enumerate(row)] for view in strong for row in view]
    expected = {
        "supervised": supervised,
        "supervised_open": cross_entropy(open_labeled, batch.labels),
        "open": weight * 5 * mean(map(soft_cross_entropy, open_strong[0] + open_strong[1], targets)),
        "classes": weight * mean(soft_cross_entropy(row, q[:3]) for row, q in zip(adjusted, targets, strict=True)),
    }
    assert terms == close_to(expected)


def test_the_judge_ranks_counts_and_limits_junk(toy):
    model, _ = train("PoolMatch", toy_data(toy), 2)
    tops = [-1.0] * 30 + [500.0] * 15 + [700.0] * 3 + [900.0] * 4 + [1000.0] * 8  # among references of 0 to 1,023
    answers = iter([torch.arange(1024.0), torch.tensor([tops, [0] * 45 + [1] * 7 + [2] * 8]).T])
    model.map_images = lambda images, function: next(answers)
    used = model._judge_pool()
    assert model.known_prior.tolist() == close_to([(max(top, 0) + 1) / 1026 for top in tops])
    assert used.tolist() == [True] * 3 + [False] * 27 + [True] * 30
    known = [0.002, 4 / 0.7 / 33, 8 / 33]  # the last class has no likely images beyond its sure ones
    assert model.quotas.tolist() == close_to(known + [(1 - sum(known)) / 10] * 10)


@pytest.mark.parametrize("validation", [3, 0])
def test_the_unknown_score_and_its_threshold(validation, toy):
    data = toy_data(toy, validation_per_class=validation)
    train("PoolMatch", data, 25, model_arguments={"known_share": 1.0}, val_check_interval=10)
    model, split = Method.load_from_checkpoint("run/checkpoints/last.ckpt"), data.split
    network = model.ema.network.eval()
    labeled = network.embed(split.labeled.take(slice(None))).double().numpy()

    def scores(images, least_distance=-1):
        features = network.embed(images.take(slice(None)))
        for row, logits in zip(features.double().numpy(), apply(network.heads["open"], features), strict=True):
            distances = [cosine(row, other) for other in labeled]
            yield log(0.01 - log(sum(softmax(logits)[:3])) + min(d for d in distances if d >= least_distance))

    assert model.predict(split.test.take(slice(None))).unknown_score.tolist() == close_to(list(scores(split.test)))
    known = scores(split.validation.where(split.validation.labels >= 0)) if validation else scores(split.labeled, 1e-4)
    assert model.evaluation.calibration.threshold == pytest.approx(max(known), abs=2e-4)


@pytest.mark.parametrize("unknown", [[], ["noise"]], ids=["an empty pool", "a pool of noise"])
def test_without_a_useful_pool_it_is_the_floor(unknown, toy, capsys):
    models = [
        train(name, toy_data(toy, shared=[], unknown=unknown), 60, name)[0] for name in ("PoolMatch", "Supervised")
    ]
    assert ("without the pool" if unknown else "labeled images alone") in capsys.readouterr().out
    for part in ("encoder", "classifier"):
        assert differences(*(getattr(model.ema.network, part).state_dict() for model in models)) == []


def frozen_encoder():
    torch.manual_seed(0)
    return TinyEncoder().requires_grad_(False)


def test_the_metric_on_frozen_features(toy):
    data = toy_data(toy)
    model, _ = train("PoolMatch", data, 40, model_arguments={"backbone": frozen_encoder()})
    network = model.ema.network
    pool, labeled = (
        network.embed(part.take(slice(None))).double().numpy() for part in (data.split.pool, data.split.labeled)
    )
    pairs = [(a, pool[j]) for a in pool for j in np.argsort(np.linalg.norm(pool - a, axis=1))[1:11]]
    noise = np.mean([np.outer(a - b, a - b) for a, b in pairs], axis=0) / 2
    ridge = (0.1 + 32 / 60) * np.trace(noise) / 32 * np.eye(32)
    means = np.array([labeled[data.split.labeled.labels == k].mean(0) for k in range(3)])
    ratios, axes = eigh(np.cov(pool.T) + 0.1 * np.cov(means.T) + ridge, noise + ridge)
    expected = (labeled - means.mean(0)) @ axes * (ratios / ratios[15]).clip(1, 10) ** 0.35
    expected *= 6 / np.linalg.norm(expected, axis=1, keepdims=True)
    mapped = network.classifier[0](torch.from_numpy(labeled).float()).numpy()
    np.testing.assert_allclose(mapped @ mapped.T, expected @ expected.T, atol=0.2)  # the axes' signs are arbitrary

    images = data.split.labeled.take(slice(None))
    reloaded = Method.load_from_checkpoint("run/checkpoints/last.ckpt", backbone=frozen_encoder())
    assert list(map(argmax, reloaded(images).tolist())) == data.split.labeled.labels.tolist()
