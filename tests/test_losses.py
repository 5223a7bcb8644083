"""The core methods' terms against slow loops written from their papers' equations."""

from math import exp, log

import pytest
import torch
from helpers import toy_data, train
from reference import apply, argmax, cross_entropy, dot, mean, one_step, softmax

from ssl_mismatch.losses.consistency import binary_entropy, divergence, entropy, squared_error
from ssl_mismatch.losses.one_vs_all import one_vs_all_entropy, one_vs_all_loss, soft_consistency_loss
from ssl_mismatch.losses.prototype import private_suppression_loss, supervised_prototype_loss
from ssl_mismatch.losses.pseudo_label import weighted_cross_entropy


def test_supervised(toy):
    model, _, batch, (labeled,), terms = one_step("Supervised", toy)
    expected = cross_entropy(apply(model.network.classifier, labeled), batch.labels)
    assert terms == pytest.approx({"supervised": expected}, rel=1e-3, abs=1e-6)


@pytest.mark.parametrize("method", ["FixMatch", "FlexMatch"])
def test_fixmatch_and_flexmatch(method, toy):
    model, before, batch, features, terms = one_step(method, toy, unlabeled_weight=2.0)
    labeled, weak, strong = (apply(model.network.classifier, part) for part in features)
    thresholds = [0.95] * 3
    if method == "FlexMatch":
        counts = [before["confident"].policy.assigned.tolist().count(entry) for entry in range(4)]
        thresholds = [0.95 * (count / max(counts)) / (2 - count / max(counts)) for count in counts[:3]]
    mask = [max(softmax(row)) >= thresholds[argmax(row)] for row in weak]
    assert 0 < sum(mask) < len(mask)
    unlabeled = 2 * cross_entropy(strong, [argmax(row) for row in weak], mask)
    expected = {"supervised": cross_entropy(labeled, batch.labels), "unlabeled": unlabeled}
    assert terms == pytest.approx(expected, rel=1e-3, abs=1e-6)


@pytest.mark.parametrize(
    "arguments", [{}, {"nonnegative": False, "weighted": False}, {"ood_weight": 0, "pri_weight": 0}]
)
def test_ccpl(arguments, toy):
    model, before, batch, features, terms = one_step("CCPL", toy, queue_length=500, **arguments)
    c_labeled, c_weak, c_strong = (apply(model.network.classifier, part) for part in features)
    z_labeled, z_weak, z_strong = (apply(model.network.heads["projector"], part) for part in features)
    labels, classes = batch.labels.tolist(), range(3)

    def sim(a, b):
        return exp(dot(a, b) / 0.95)

    stored, sizes = before["queue"].embeddings[:-1].view(3, 500, -1).tolist(), before["queue"].pushed.tolist()
    queues = [stored[k][: sizes[k]] + [z for z, y in zip(z_labeled, labels, strict=True) if y == k] for k in classes]
    p = [[mean(column) for column in zip(*queue, strict=True)] for queue in queues]
    s = [mean(sim(p[k], q) for q in queues[k]) for k in classes]
    m = [[sim(z, p[k]) for k in classes] for z in z_weak]
    nearest = [argmax(row) for row in m]
    t = [1 - s[k] / max(s) for k in classes]
    w = [max(row) / s[argmax(row)] for row in m]
    spl = [sim(z, p[y]) / sum(sim(z, p[k]) for k in classes if k != y) for z, y in zip(z_labeled, labels, strict=True)]
    ood = [sim(a, b) / (sum(row) - max(row)) for a, b, row in zip(z_weak, z_strong, m, strict=True)]
    pri = [t[argmax(row)] * log(1 - max(softmax(row))) for row in c_weak]
    expected = {
        "supervised": cross_entropy(c_labeled, labels),
        "spl": -mean(map(log, spl)),
        "ood": -mean(map(log, ood)) * arguments.get("ood_weight", 1),
        "pri": -mean(pri) * arguments.get("pri_weight", 1),
        "ssl": cross_entropy(c_strong, nearest, w if arguments.get("weighted", True) else None),
    }
    assert terms == pytest.approx(expected, rel=1e-3, abs=1e-6)
    safe = [k for k, row in zip(nearest, m, strict=True) if row[k] > s[k]]  # Eq. 2
    assert arguments or 0 < len(safe) < len(nearest)
    assert model.queue.pushed.tolist() == [len(queues[k]) + safe.count(k) for k in classes]


@pytest.mark.parametrize(("arguments", "alike"), [({}, True), ({"batch_norm": True}, False)])
def test_whether_ccpl_embeds_an_image_alike_as_labeled_and_in_the_pool(arguments, alike, toy):
    model, _, batch, _, _ = one_step("CCPL", toy, **arguments)
    weak, strong = batch.pool
    queued = []
    model.queue.update = lambda embeddings, *_, **__: queued.append(embeddings)
    model.train().losses(batch._replace(pool=(torch.cat([batch.labeled[:1], weak[1:]]), strong)))
    labeled, pool = queued
    assert torch.allclose(pool[0], labeled[0], rtol=1.3e-6, atol=1e-5) == alike


@pytest.mark.parametrize("align", [False, True])
def test_chmatch(align, toy):
    model, before, batch, features, terms = one_step("CHMatch", toy, distribution_alignment=align, last_share=0.5)
    heads, labels = model.network.heads, batch.labels.tolist()
    groups = [
        next(g for g, names in enumerate(model.info.hierarchy.values()) if n in names) for n in model.info.class_names
    ]
    expected, pseudo = {}, []
    for suffix, head, targets, state in (
        ("", model.network.classifier, labels, before["fine_confident"]),
        ("_coarse", heads["coarse"], [groups[label] for label in labels], before["coarse_confident"]),
    ):
        labeled, weak, strong, _ = (apply(head, part) for part in features)
        q = [softmax(row) for row in weak]
        if align and not suffix:
            history = [*before["alignment"].batch_means[:12].tolist(), [mean(c) for c in zip(*q, strict=True)]]
            q = [[value / mean(past[k] for past in history) for k, value in enumerate(row)] for row in q]
            q = [[value / sum(row) for value in row] for row in q]
        bank = sorted(state.policy.bank[: state.policy.pushed].tolist(), reverse=True)
        mask = [max(row) >= bank[len(bank) // 2 - 1] for row in q]
        pseudo.append([argmax(row) for row in q])
        expected[f"supervised{suffix}"] = cross_entropy(labeled, targets)
        expected[f"unlabeled{suffix}"] = cross_entropy(strong, pseudo[-1], mask)
    anchors, keys = (apply(heads["projector"], part) for part in features[2:])
    pairs = list(zip(*pseudo, strict=True))
    rows = [softmax([dot(anchor, key) / 0.1 for key in keys]) for anchor in anchors]
    expected["contrastive"] = mean(
        mean(-log(row[j]) for j in range(len(keys)) if pairs[j] == pairs[i]) for i, row in enumerate(rows)
    )
    assert expected["unlabeled"] > 0
    assert terms == pytest.approx(expected, rel=1e-3, abs=1e-6)


def test_openmatch(toy):
    model, _, batch, (labeled, first, second, weak, strong), terms = one_step("OpenMatch", toy)
    labels, classes, classifier = batch.labels.tolist(), range(3), model.network.classifier

    def inside(features):
        logits = (features @ model.network.heads["one_vs_all"].weight.T).tolist()
        return [[softmax([row[k], row[3 + k]])[1] for k in classes] for row in logits]

    assert model.inliers.kept[batch.pool_indices].all()
    expected = {
        "supervised": cross_entropy(apply(classifier, labeled), labels),
        "one_vs_all": mean(
            -log(row[y]) + max(-log(1 - row[k]) for k in classes if k != y)
            for row, y in zip(inside(labeled), labels, strict=True)
        ),
        "entropy": 0.1 * mean(-p * log(p) - (1 - p) * log(1 - p) for r in inside(first) + inside(second) for p in r),
        "consistency": 0.5
        * mean(
            sum(2 * (a[k] - b[k]) ** 2 for k in classes) for a, b in zip(inside(first), inside(second), strict=True)
        ),
        "unlabeled": cross_entropy(apply(classifier, strong), [argmax(row) for row in apply(classifier, weak)]),
    }
    assert terms == pytest.approx(expected, rel=1e-3, abs=1e-6)


def test_openmatch_trains_on_the_inliers_of_its_averaged_network(toy):
    data = toy_data(toy)
    model, _ = train("OpenMatch", data, 60, model_arguments={"filter_start": 0, "filter_interval": 1})
    with torch.no_grad():  # nothing is inside the class blue
        model.ema.network.heads["one_vs_all"].weight[[2, 5]] *= -1
    raw = next(iter(data.train_dataloader()))
    model.before_step()
    batch = model.make_views(raw)
    inliers = model.predict(data.split.pool.take(slice(None))).unknown_score <= 0.5
    assert torch.equal(model.inliers.kept, inliers)
    assert inliers[batch.pool_indices].all() and not inliers.all()

    model.inliers.update(torch.zeros_like(inliers))
    assert model.losses(model.make_views(raw))["unlabeled"] == 0


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
@pytest.mark.parametrize(
    "loss",
    [
        lambda logits, labels: weighted_cross_entropy(logits, labels, torch.zeros(4)),
        lambda logits, labels: weighted_cross_entropy(logits, labels, torch.ones(4)),
        supervised_prototype_loss,
        lambda logits, labels: private_suppression_loss(logits, torch.full((6,), 0.3)),
        lambda logits, labels: one_vs_all_loss(logits.view(4, 2, 3).log_softmax(1), labels),
        lambda logits, labels: one_vs_all_entropy(logits.view(4, 2, 3).log_softmax(1)),
        lambda logits, labels: soft_consistency_loss(*logits.view(4, 2, 3).log_softmax(1).chunk(2)),
        lambda logits, labels: divergence(logits, logits[labels]).mean(),
        lambda logits, labels: squared_error(logits, logits[labels]).mean(),
        lambda logits, labels: entropy(logits).mean() + binary_entropy(logits[0]).mean(),
    ],
)
def test_half_precision_at_logits_of_100(loss, dtype):
    logits = (200 * torch.eye(4, 6) - 100).to(dtype).requires_grad_()
    labels = torch.tensor([0, 2, 2, 1])
    value = loss(logits, labels)
    value.backward()
    assert logits.grad.isfinite().all()
    assert value.item() == pytest.approx(loss(logits.float(), labels).item(), rel=0.02, abs=0.02)
