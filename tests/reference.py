"""Slow, obvious arithmetic on lists, and one step of a model to check with it."""

import copy
from math import exp, log

import pytest
from helpers import toy_data, train


def mean(values):
    values = list(values)
    return sum(values) / len(values)


def column_means(rows):
    return [mean(column) for column in zip(*rows, strict=True)]


def dot(a, b):
    return sum(x * y for x, y in zip(a, b, strict=True))


def normalized(row):
    return [value / sum(row) for value in row]


def softmax(row, temperature=1):
    return normalized([exp((value - max(row)) / temperature) for value in row])


def sigmoid(value):
    return 1 / (1 + exp(-value))


def argmax(row):
    return row.index(max(row))


def cross_entropy(logits, labels, weights=None):
    weights = weights or [1] * len(logits)
    return mean(-w * log(softmax(row)[label]) for row, label, w in zip(logits, labels, weights, strict=True))


def soft_cross_entropy(row, target):
    return -sum(q * log(p) for p, q in zip(softmax(row), target, strict=True))


def binary_cross_entropy(logit, target):
    return -target * log(sigmoid(logit)) - (1 - target) * log(sigmoid(-logit))


def kl(target, prediction):
    return sum(q * log(q / p) for q, p in zip(target, prediction, strict=True) if q)


def mse(a, b):
    return mean((x - y) ** 2 for x, y in zip(a, b, strict=True))


def apply(head, features):
    return head(features).tolist()


def one_step(method, toy, steps=12, progress=None, change=None, **arguments):
    """A model some way into training, a copy of it from before its next step, and that step's batch and terms."""
    data = toy_data(toy, unlabeled_ratio=2)
    model, _ = train(method, data, steps, model_arguments=arguments)
    model.eval()  # so that it does not matter which views share a pass
    if progress is not None:
        model.progress.fill_(progress)
    if change:
        change(model)
    before = copy.deepcopy(dict(model.named_children()))
    batch = model.make_views(next(iter(data.train_dataloader())))
    terms = {name: term.item() for name, term in model.losses(batch).items()}
    features = [model.network.embed(view) for view in (batch.labeled, *batch.pool)]
    return model, before, batch, features, terms


def close_to(expected):
    return pytest.approx(expected, rel=2e-3, abs=1e-6)


def logits_of(model, features):
    return [apply(model.network.classifier, part) for part in features]


def mixmatch_terms(model, batch, partners, shares, weight):
    first, second = (apply(model.network, view) for view in batch.pool)
    means = [column_means([softmax(a), softmax(b)]) for a, b in zip(first, second, strict=True)]
    guesses = [normalized([p**2 for p in row]) for row in means]
    targets = [[float(k == y) for k in range(3)] for y in batch.labels] + guesses + guesses
    images, rows = [*batch.labeled, *batch.pool[0], *batch.pool[1]], []
    assert sorted(partners.tolist()) == list(range(len(images))) and 0.5 <= shares.min() < shares.max() <= 1
    for i, (j, m) in enumerate(zip(partners.tolist(), shares.tolist(), strict=True)):
        logits = model.network((m * images[i] + (1 - m) * images[j])[None])[0].tolist()
        rows.append((logits, [m * a + (1 - m) * b for a, b in zip(targets[i], targets[j], strict=True)]))
    return {
        "supervised": mean(soft_cross_entropy(logits, target) for logits, target in rows[:8]),
        "unlabeled": weight * mean(mse(softmax(logits), target) for logits, target in rows[8:]),
    }
