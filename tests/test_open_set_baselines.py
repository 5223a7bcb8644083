"""Each baseline's terms against slow loops written from its equations, and its stages."""

import copy
from math import exp, log, tanh

import pytest
import torch
import torch.nn.functional as F
from helpers import toy_data, train
from hypothesis import given
from hypothesis import strategies as st
from reference import (
    apply,
    argmax,
    binary_cross_entropy,
    close_to,
    cross_entropy,
    dot,
    kl,
    logits_of,
    mean,
    mixmatch_terms,
    mse,
    normalized,
    one_step,
    sigmoid,
    soft_cross_entropy,
    softmax,
)

from ssl_mismatch.callbacks.pool_filter import otsu_threshold
from ssl_mismatch.callbacks.side_optimizer import SideAdam
from ssl_mismatch.training.metrics_file import read_metrics


def gauss(time):
    return exp(-5 * (1 - min(time, 1)) ** 2)


def first_step_of(term, tmp_path):
    return next(int(row["step"]) for row in read_metrics(tmp_path / "run/metrics.csv") if row[f"loss/{term}"])


@given(st.lists(st.integers(0, 256), min_size=2, max_size=40))
def test_otsu_finds_the_best_cut(values):
    values = [0.5, 255.5, *(min(value, 255) + 0.5 for value in values)]

    def between(cut):
        low, high = [v for v in values if v < cut], [v for v in values if v >= cut]
        return len(low) * len(high) * (mean(low) - mean(high)) ** 2

    assert between(otsu_threshold(torch.tensor(values))) >= 0.98 * max(map(between, range(1, 256)))


def test_otsu_keeps_everything_of_equal_scores():
    assert otsu_threshold(torch.full((5,), 0.25)) == 0.25


def test_uasd(toy):
    model, before, batch, features, terms = one_step("UASD", toy, progress=0.3)
    labeled, pool = logits_of(model, features)
    table, rows = before["sums"].entries.tolist(), batch.extra[1].tolist()
    assert len(rows) == 8 + 16 + 9 and len(set(rows)) == len(rows)  # the 9 known validation images
    threshold = mean(max(normalized(table[row])) for row in rows[24:])
    pairs = [(logits, normalized(table[row])) for logits, row in zip(labeled + pool, rows, strict=False)]
    selected = [soft_cross_entropy(logits, q) for logits, q in pairs if max(q) >= threshold]
    assert 0 < len(selected) < len(pairs)
    expected = {"supervised": cross_entropy(labeled, batch.labels), "distillation": gauss(0.75) * mean(selected)}
    assert terms == close_to(expected)
    assert (model.sums.entries - before["sums"].entries)[rows[8]].tolist() == close_to(softmax(pool[0]))
    model.progress.fill_(0.19)
    assert model.losses(batch)["distillation"] == 0


def test_ds3l(toy):
    model, before, batch, features, terms = one_step("DS3L", toy, progress=0.5, weight_lr=0.01)
    labeled, first, second = logits_of(model, features)
    weights = model.weigher.module(torch.tensor([softmax(row) for row in first])).flatten().tolist()
    errors = [mse(softmax(a), softmax(b)) for a, b in zip(first, second, strict=True)]
    consistency = 10 * gauss(0.5) * dot(normalized(weights), errors)
    assert terms == close_to({"supervised": cross_entropy(labeled, batch.labels), "consistency": consistency})
    assert not torch.equal(model.weigher.module[0].weight, before["weigher"].module[0].weight)


def test_ds3l_gets_the_gradient_of_a_real_trial_step(toy):
    model, _, batch, *_ = one_step("DS3L", toy, steps=3, progress=1, inner_lr=0.01)
    target = torch.randn(16, 3)

    def loss_after_step(weights):
        network = copy.deepcopy(model.network).double()

        def logits(images):
            return network.classifier(network.encoder((images - network.mean) / network.std))

        errors = (logits(batch.pool[1]).softmax(1) - target.softmax(1)).square().mean(1)
        network.zero_grad()
        (F.cross_entropy(logits(batch.labeled), batch.labels) + 10 * weights @ errors / weights.sum()).backward()
        torch.optim.SGD(network.parameters(), 0.01).step()
        return F.cross_entropy(logits(batch.labeled), batch.labels).item()

    weights = torch.linspace(0.1, 1, 16).requires_grad_()
    (gradient,) = torch.autograd.grad(model.loss_after_trial_step(batch, target, weights[:, None]), weights)
    at, nudges = weights.detach().double(), 1e-5 * torch.eye(16).double()[::4]
    expected = [(loss_after_step(at + nudge) - loss_after_step(at - nudge)) / 2e-5 for nudge in nudges]
    assert gradient[::4].tolist() == pytest.approx(expected, rel=0.02)


def test_the_side_optimizer_is_adam():
    plain, inputs = torch.nn.Linear(3, 2), torch.randn(5, 3)
    side, adam = SideAdam(copy.deepcopy(plain), lr=0.1), torch.optim.Adam(plain.parameters(), 0.1)
    for _ in range(4):
        side.step(lambda module: module(inputs).square().sum())
        adam.zero_grad()
        plain(inputs).square().sum().backward()
        adam.step()
    torch.testing.assert_close(side.module.state_dict(), plain.state_dict(), rtol=1e-3, atol=1e-4)


def test_mtcf(toy, tmp_path):
    arguments = {"detector_only": 0.25, "ramp_up": 0.5, "unlabeled_weight": 10}
    model, before, batch, _, terms = one_step("MTCF", toy, progress=0.5, **arguments)
    images, is_labeled, indices, partners, shares = batch.extra
    labels = [mean(column) for column in model.history.T.tolist()]
    logits = model.network.heads["inlier"](model.network.embed(images)).flatten().tolist()
    rows = list(zip(logits, is_labeled.tolist(), indices.tolist(), strict=True))
    assert 0 < is_labeled.sum() < 16
    detector = mean(binary_cross_entropy(logit, 1 if known else labels[i]) for logit, known, i in rows)
    assert terms == close_to({"detector": detector} | mixmatch_terms(model, batch, partners, shares, weight=5))

    recorded = [before["latest_scores"].entries[i].item() if known else sigmoid(logit) for logit, known, i in rows]
    assert model.latest_scores[indices].tolist() == close_to(recorded)
    cut = otsu_threshold(torch.tensor(labels))
    assert model.inliers.kept.tolist() == [label >= cut for label in labels]
    assert model.inliers.kept[batch.pool_indices].all() and not model.inliers.kept.all()
    assert (first_step_of("detector", tmp_path), first_step_of("supervised", tmp_path)) == (1, 4)


def sharpened(logits, targets):
    pairs = [(row, target) for row, target in zip(logits, targets, strict=True) if max(softmax(target)) >= 0.8]
    return mean(kl(softmax(target, 0.4), softmax(row)) for row, target in pairs)


def t2t_terms(model, batch, features, ramp):
    (turned, lots), heads, labels = batch.extra[:2], model.network.heads, batch.labels.tolist()
    assert all(torch.equal(turned[8 * n + 1], turned[1].rot90(n, (1, 2))) for n in range(4))
    labeled, weak, strong = logits_of(model, features)
    turned = model.network.embed(turned)

    def match(z, k):
        return heads["matcher"](z[None], torch.tensor([k])).item()

    matching, entropies = [], []
    for z, row, y in zip(features[0], labeled, labels, strict=True):
        matching += [binary_cross_entropy(match(z, k), k == y) for k in range(len(row))]  # of three: all
    for z, lot in zip(turned[:8], lots[8:].tolist(), strict=True):
        predicted = argmax(apply(model.network.classifier, z))
        other = max((k for k in range(3) if k != predicted), key=lot.__getitem__)
        entropies += [binary_cross_entropy(match(z, k), sigmoid(match(z, k))) for k in (predicted, other)]
    return {
        "supervised": cross_entropy(labeled, labels),
        "matching": mean(matching),
        "rotation": cross_entropy(apply(heads["rotation"], turned), [n // 8 for n in range(32)]),
        "matching_entropy": ramp * mean(entropies),
        "unlabeled": ramp * sharpened(strong, weak),
    }


def test_t2t(toy, tmp_path):
    model, _, batch, features, terms = one_step("T2T", toy, steps=20, progress=0.28, filter_interval=1)
    assert terms == close_to(t2t_terms(model, batch, features, ramp=0.5))
    assert (first_step_of("rotation", tmp_path), first_step_of("unlabeled", tmp_path)) == (1, 5)

    model.before_step()
    matches = 1 - model.predict(model.data.split.pool.take(slice(None))).unknown_score
    assert torch.equal(model.inliers.kept, matches >= otsu_threshold(matches))


@pytest.mark.parametrize("filled", [[], [1], [0, 1, 2]])
def test_osp(filled, toy):
    outliers = torch.randn(3, 2, 128, generator=torch.Generator().manual_seed(0))

    def fill(model):
        model.banks.reset(5)
        for k in filled:
            model.banks.update(outliers[k], torch.tensor([k, k]))

    model, _, batch, features, terms = one_step("OSP", toy, steps=20, progress=0.465, change=fill)
    labeled, weak, strong = logits_of(model, features)

    def pruned(rows, classes, places):
        for z, k, place in zip(rows, classes, places, strict=True):
            o = outliers[k if k in filled else filled[0], int(2 * place)] if filled else None
            yield apply(model.network.classifier, z if o is None else z - 0.6 * (z @ o) / (o @ o) * o)

    pruned_labeled = list(pruned(features[0], batch.labels.tolist(), batch.extra[2]))
    pruned_strong = list(pruned(features[2], map(argmax, strong), batch.extra[3]))
    expected = t2t_terms(model, batch, features, ramp=0.5) | {
        "supervised": (cross_entropy(labeled, batch.labels) + cross_entropy(pruned_labeled, batch.labels)) / 2,
        "unlabeled": 0.25 * sharpened(pruned_strong, weak),
        "labeled_consistency": 0.25 * sharpened(pruned_labeled, labeled),
    }
    assert terms == close_to(expected)


def test_osp_fills_its_banks_with_sure_outliers_alone(toy):
    model, _ = train("OSP", toy_data(toy), 6, model_arguments={"filter_interval": 99})
    model.banks.reset(100)
    model.filter_pool(torch.full((60,), 0.9), cut=0.5)
    model.before_step()
    assert model.banks.pushed.sum() == 0
    model.filter_pool(torch.linspace(0.1, 1, 60), cut=0.5)
    assert model.outliers.kept.tolist() == [0.1 + 0.9 * n / 59 < 0.1 + 0.2 * 0.4 for n in range(60)]
    model.before_step()
    assert model.banks.pushed.sum() == 4 * 8


def stretched(values):
    return [(value - min(values)) / (max(values) - min(values)) for value in values]


def relative(values):
    return [value / mean(stretched(values)) for value in stretched(values)]


def test_cafa(toy):
    model, before, batch, features, terms = one_step("CAFA", toy, progress=0.2, threshold=0.6)
    (indices, share), heads, labels = batch.extra, model.network.heads, batch.labels.tolist()
    (z_labeled, z_weak, _), (labeled, weak, strong), m = features, logits_of(model, features), share.item()
    d, d_prime = ([heads[name](z).item() for z in (*z_labeled, *z_weak)] for name in ("adversary", "separator"))
    stored = before["labeled_weights"][indices].tolist() + before["pool_weights"][batch.pool_indices].tolist()
    adversarial = [w * binary_cross_entropy(logit, i >= 8) for i, (w, logit) in enumerate(zip(stored, d, strict=True))]

    p, blends, similarities = [softmax(row) for row in weak], [], []
    for i, y in enumerate(labels):
        partner = z_weak[sorted(range(16), key=lambda j, y=y: -p[j][y])[labels[:i].count(y)]]
        blends.append(binary_cross_entropy(heads["separator"](m * z_labeled[i] + (1 - m) * partner).item(), 1 - m))
        similarities.append((z_labeled[i] @ partner / z_labeled[i].norm() / partner.norm()).item())
    separation = [binary_cross_entropy(logit, i >= 8) for i, logit in enumerate(d_prime)]

    shifts = [stretched(model.confidence_shift(images).tolist()) for images in (batch.labeled, batch.pool[0])]
    omega_labeled = relative([sigmoid(logit) - shift for logit, shift in zip(d_prime[:8], shifts[0], strict=True)])
    omega = relative([shift - sigmoid(logit) for logit, shift in zip(d_prime[8:], shifts[1], strict=True)])
    everyone = list(zip(before["labeled_weights"].entries.tolist(), model.data.split.labeled.labels, strict=True))
    kappa = relative([mean(w for w, y in everyone if y == k) for k in range(3)])
    q = [normalized([row[k] * kappa[k] for k in range(3)]) for row in p]
    weights = [w * (max(row) >= 0.6) for w, row in zip(omega, q, strict=True)]
    ramp = gauss(0.2 / 0.53)
    expected = {
        "supervised": cross_entropy(labeled, labels),
        "unlabeled": gauss(0.2 / 0.27) * cross_entropy(strong, [argmax(row) for row in q], weights),
        "adversarial": ramp * (mean(adversarial[:8]) + mean(adversarial[8:])),
        "separation": ramp * (mean(separation[:8]) + mean(separation[8:]) + dot(stretched(similarities), blends) / 8),
    }
    assert terms == close_to(expected)
    assert model.labeled_weights[indices].tolist() == close_to(omega_labeled)
    assert model.pool_weights[batch.pool_indices].tolist() == close_to(omega)


def test_cafas_shift(toy):
    model, _, batch, *_ = one_step("CAFA", toy, steps=4)
    expected = []
    for image in batch.pool[0].float():
        p = model.network(image.requires_grad_()[None])[0].softmax(0)
        (gradient,) = torch.autograd.grad(-(2 * p).softmax(0)[p.argmax()].log(), image)
        nudged = image - 0.0014 * gradient.sign() * model.network.std
        expected.append((model.network(nudged[None]).softmax(1).max() - p.max()).abs().item())
    assert model.confidence_shift(batch.pool[0]).tolist() == pytest.approx(expected, rel=0.02, abs=1e-6)


def test_cafas_encoder_works_against_one_discriminator_and_ignores_the_other(toy):
    model, _, batch, *_ = one_step("CAFA", toy, progress=0.6)
    weight = next(model.network.encoder.parameters())
    stored = model.labeled_weights[batch.extra[0]], model.pool_weights[batch.pool_indices]
    labeled, pool = (
        model.network.heads["adversary"](model.network.embed(x))[:, 0] for x in (batch.labeled, batch.pool[0])
    )
    plain = -(stored[0] * (1 - labeled.sigmoid()).log()).mean() - (stored[1] * pool.sigmoid().log()).mean()
    terms = model.losses(batch)
    torch.testing.assert_close(
        torch.autograd.grad(terms["adversarial"], weight)[0], -tanh(0.9) * torch.autograd.grad(plain, weight)[0]
    )
    assert torch.autograd.grad(terms["separation"], weight, allow_unused=True) == (None,)


def inside(head, features):
    return head(features)[:, 1].exp().tolist()


def test_iomatch(toy):
    model, _, batch, features, terms = one_step("IOMatch", toy, steps=30, open_threshold=0.8)
    (labeled, weak, strong), heads, labels = logits_of(model, features), model.network.heads, batch.labels.tolist()
    h_labeled, h_weak, h_strong = map(heads["projector"], features)
    p, q = [softmax(row) for row in weak], []
    for row, within in zip(p, inside(heads["one_vs_all"], h_weak), strict=True):
        q.append([*(row[k] * within[k] for k in range(3)), sum(row[k] * (1 - within[k]) for k in range(3))])
    expected = {
        "supervised": cross_entropy(labeled, labels),
        "one_vs_all": mean(
            -log(row[y]) + max(-log(1 - row[k]) for k in range(3) if k != y)
            for row, y in zip(inside(heads["one_vs_all"], h_labeled), labels, strict=True)
        ),
        "unlabeled": mean(
            (max(a) >= 0.95 and b[3] < 0.5) * soft_cross_entropy(row, a) for row, a, b in zip(strong, p, q, strict=True)
        ),
        "open_set": mean(
            (max(target) >= 0.8) * soft_cross_entropy(row, target)
            for row, target in zip(apply(heads["open_set"], h_strong), q, strict=True)
        ),
    }
    assert min(expected.values()) > 0 and min(map(max, q)) < 0.8
    assert terms == close_to(expected)


def test_ssb(toy, tmp_path):
    arguments = {"detector_start": 0.25, "hidden_size": 32, "negative_threshold": 0.4, "threshold": 0.5}
    model, _, batch, features, terms = one_step("SSB", toy, steps=20, **arguments)
    labels, extra = batch.labels.tolist(), [model.network.embed(view) for view in batch.extra]
    labeled, weak, strong, flipped = logits_of(model, [*features, extra[0]])
    in_labeled, in_weak, in_strong, in_flipped, in_distorted, in_pool_flipped = (
        inside(model.network.heads["detector"], part) for part in (*features, *extra)
    )
    mild, all_four = in_labeled + in_flipped, in_labeled + in_flipped + in_distorted
    expected = {
        "supervised": cross_entropy(labeled + flipped, labels * 2),
        "unlabeled": cross_entropy(strong, list(map(argmax, weak)), [max(softmax(row)) >= 0.5 for row in weak]),
        "one_vs_all": mean(-log(row[y]) for row, y in zip(mild, labels * 2, strict=True))
        + mean(
            sum(-log(1 - row[k]) for k in range(3) if k != y) / 3 for row, y in zip(all_four, labels * 4, strict=True)
        ),
        "negatives": mean(
            sum(-log(1 - b[k]) for k in range(3) if a[k] <= 0.4) for a, b in zip(in_weak, in_strong, strict=True)
        ),
        "entropy": 0.1 * mean(-p * log(p) - (1 - p) * log(1 - p) for row in in_weak + in_pool_flipped for p in row),
        "consistency": 0.5 * mean(6 * mse(a, b) for a, b in zip(in_weak, in_pool_flipped, strict=True)),
    }
    assert min(expected.values()) > 0
    assert terms == close_to(expected)
    assert (first_step_of("unlabeled", tmp_path), first_step_of("one_vs_all", tmp_path)) == (1, 6)
