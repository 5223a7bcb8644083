"""Each baseline's terms against slow loops written from its equations."""

from math import exp, log, sqrt
from statistics import variance

import pytest
import torch
from reference import (
    apply,
    argmax,
    close_to,
    column_means,
    cross_entropy,
    dot,
    kl,
    logits_of,
    mean,
    mixmatch_terms,
    mse,
    normalized,
    one_step,
    soft_cross_entropy,
    softmax,
)


def contrast(embeddings, weight, temperature):
    """SupCon's loss, where `weight(i, j)` says how much j is a positive of i."""
    losses = []
    for i, anchor in enumerate(embeddings):
        others = [j for j in range(len(embeddings)) if j != i]
        p = softmax([dot(anchor, embeddings[j]) for j in others], temperature)
        losses.append(-dot(normalized([weight(i, j) for j in others]), map(log, p)))
    return mean(losses)


def test_supcon(toy):
    model, _, batch, (features,), terms = one_step("SupCon", toy)
    labels = batch.labels.tolist()
    assert labels[:8] == labels[8:] and not torch.equal(*batch.labeled.chunk(2))
    contrastive = contrast(apply(model.network.heads["projector"], features), lambda i, j: labels[i] == labels[j], 0.1)
    supervised = cross_entropy(*logits_of(model, [features]), labels)
    assert terms == close_to({"contrastive": contrastive / 0.7, "supervised": supervised})
    model.zero_grad()
    model.losses(batch)["supervised"].backward()
    assert all(weight.grad is None for weight in model.network.encoder.parameters())


def test_pseudo_label(toy):
    model, _, batch, features, terms = one_step("PseudoLabel", toy, progress=0.1)
    labeled, weak = logits_of(model, features)
    mask = [max(softmax(row)) >= 0.95 for row in weak]
    assert 0 < sum(mask) < len(mask)
    unlabeled = 0.25 * cross_entropy(weak, [argmax(row) for row in weak], mask)
    assert terms == close_to({"supervised": cross_entropy(labeled, batch.labels), "unlabeled": unlabeled})


@pytest.mark.parametrize(("method", "weight"), [("PiModel", 10), ("MeanTeacher", 50)])
def test_pi_model_and_mean_teacher(method, weight, toy):
    model, _, batch, features, terms = one_step(method, toy, progress=0.2)
    labeled, first, second = logits_of(model, features)
    targets = apply(model.ema.network, batch.pool[0]) if method == "MeanTeacher" else first
    consistency = weight / 2 * mean(mse(softmax(a), softmax(b)) for a, b in zip(second, targets, strict=True))
    assert terms == close_to({"supervised": cross_entropy(labeled, batch.labels), "consistency": consistency})


def test_the_teacher_normalizes_by_the_batch_and_keeps_its_statistics(toy):
    model, before, batch, *_ = one_step("MeanTeacher", toy)
    logits = model.train().target_logits(batch.pool[0])
    torch.testing.assert_close(model.ema.state_dict(), before["ema"].state_dict(), rtol=0, atol=0)
    assert not model.ema.network.training
    torch.testing.assert_close(logits, before["ema"].network.train()(batch.pool[0]))


def test_vat(toy):
    model, _, batch, features, terms = one_step("VAT", toy, progress=0.2, xi=0.5)
    network, (labeled, clean), divergences = model.network, logits_of(model, features), []
    scale = sqrt(3 * 16 * 16 / 3072)
    for image, noise, row in zip(batch.pool[0], batch.extra[0], clean, strict=True):
        q = torch.tensor(softmax(row))
        r = (0.5 * scale * noise / noise.norm()).requires_grad_()
        (g,) = torch.autograd.grad(-(q * network((image + r * network.std)[None])[0].log_softmax(0)).sum(), r)
        disturbed = network((image + 6 * scale * g / g.norm() * network.std)[None])[0]
        divergences.append(kl(q.tolist(), softmax(disturbed.tolist())))
    expected = {
        "supervised": cross_entropy(labeled, batch.labels),
        "adversarial": 0.5 * mean(divergences),
        "entropy": 0.06 * mean(soft_cross_entropy(row, softmax(row)) for row in clean),
    }
    assert terms == pytest.approx(expected, rel=1e-2)


def test_mixmatch(toy):
    model, _, batch, _, terms = one_step("MixMatch", toy, progress=0.2, unlabeled_weight=75)
    assert terms == close_to(mixmatch_terms(model, batch, *batch.extra, weight=15))


def test_comatch(toy):
    model, before, batch, features, terms = one_step("CoMatch", toy, threshold=0.8)
    labeled, weak, strong, _ = logits_of(model, features)
    e_labeled, e_weak, e_strong, e_color = (apply(model.network.heads["projector"], part) for part in features)
    p = [softmax(row) for row in weak]
    recent = column_means([*before["alignment"].batch_means[:12].tolist(), column_means(p)])
    p = [normalized([value / share for value, share in zip(row, recent, strict=True)]) for row in p]
    bank, q = before["bank"].rows.tolist(), []
    assert len(bank) == 5 * 24
    for embedding, row in zip(e_weak, p, strict=True):
        a = softmax([dot(embedding, entry[:64]) for entry in bank], 0.2)
        q.append([0.9 * row[k] + 0.1 * dot(a, [entry[64 + k] for entry in bank]) for k in range(3)])
    contrastive = []
    for i, anchor in enumerate(e_strong):
        links = [1 if i == j else dot(q[i], other) * (dot(q[i], other) >= 0.8) for j, other in enumerate(q)]
        contrastive.append(-dot(normalized(links), map(log, softmax([dot(anchor, key) for key in e_color], 0.2))))
    expected = {
        "supervised": cross_entropy(labeled, batch.labels),
        "unlabeled": mean((max(t) >= 0.8) * soft_cross_entropy(row, t) for row, t in zip(strong, q, strict=True)),
        "contrastive": mean(contrastive),
    }
    assert expected["unlabeled"] > 0
    assert terms == close_to(expected)
    pushed = model.bank.rows[12 * 24 % 120 :][:24].tolist()  # the bank gets p, not q
    assert pushed[0] == close_to(e_weak[0] + p[0])
    assert pushed[16] == close_to(e_labeled[0] + [float(k == batch.labels[0]) for k in range(3)])


def moved(running, value):
    """The running mean after its 13th value."""
    return (13 * running.value + 9 * torch.tensor(value)).div(22).tolist()


def test_freematch(toy):
    model, before, batch, features, terms = one_step("FreeMatch", toy, fairness_weight=0.5)
    labeled, weak, strong = logits_of(model, features)
    q, classes, policy = [softmax(row) for row in weak], [argmax(row) for row in weak], before["confident"].policy
    g, p = moved(policy.confidence, mean(map(max, q))), moved(policy.probabilities, column_means(q))
    h = moved(before["histogram"], [classes.count(k) / len(classes) for k in range(3)])
    mask = [max(row) >= g * p[k] / max(p) for row, k in zip(q, classes, strict=True)]
    assert 0 < sum(mask) < len(mask)
    selected = [softmax(row) for row, passed in zip(strong, mask, strict=True) if passed]
    shares = [[argmax(row) for row in selected].count(k) / len(selected) for k in range(3)]
    a = normalized([p[k] / h[k] for k in range(3)])
    b = normalized([value / share if share else 0 for value, share in zip(column_means(selected), shares, strict=True)])
    expected = {
        "supervised": cross_entropy(labeled, batch.labels),
        "unlabeled": cross_entropy(strong, classes, mask),
        "fairness": 0.5 * dot(a, [log(value + 1e-12) for value in b]),
    }
    assert terms == close_to(expected)


def test_softmatch(toy):
    model, before, batch, features, terms = one_step("SoftMatch", toy)
    labeled, weak, strong = logits_of(model, features)
    q = [softmax(row) for row in weak]
    p = moved(before["class_means"], column_means(q))
    c = [max(normalized([row[k] / (p[k] + 1e-6) for k in range(3)])) for row in q]
    m, v = moved(before["mean"], mean(c)), moved(before["variance"], variance(c))
    weights = [exp(-(min(value - m, 0) ** 2) / (2 * v / 4)) for value in c]
    assert min(weights) < 0.9 < max(weights)
    unlabeled = cross_entropy(strong, [argmax(row) for row in q], weights)
    assert terms == close_to({"supervised": cross_entropy(labeled, batch.labels), "unlabeled": unlabeled})


def test_ccssl(toy):
    model, _, batch, features, terms = one_step("CCSSL", toy, contrastive_weight=2)
    labeled, weak, strong, _ = logits_of(model, features)
    c, classes = [max(softmax(row)) for row in weak], [argmax(row) for row in weak]
    assert min(c) < 0.9 < max(c)

    def weight(i, j):
        i, j = i % 16, j % 16
        return 1 if i == j else c[i] * c[j] * (classes[i] == classes[j] and min(c[i], c[j]) >= 0.9)

    expected = {
        "supervised": cross_entropy(labeled, batch.labels),
        "unlabeled": cross_entropy(strong, classes, [value >= 0.95 for value in c]),
        "contrastive": 2 * contrast(apply(model.network.heads["projector"], torch.cat(features[2:])), weight, 0.07),
    }
    assert terms == close_to(expected)
