"""The practitioner's job: audit, train, read the report, predict, export."""

import base64
import csv
import json
import os
import re
import shutil
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
import timm
import torch
from helpers import (
    METHODS,
    build,
    lightning,
    summary,
    toy_data,
    toy_flags,
    toy_images,
    train,
    write_class_folders,
    write_images,
)
from PIL import Image

from ssl_mismatch import FolderDataModule, InputError, Method, audit, export, predict
from ssl_mismatch.data import cache
from ssl_mismatch.data.decoding import Framing, decode
from ssl_mismatch.workflows.counting import Affinity, count_classes

LAST = "run/checkpoints/last.ckpt"
TRICKY = "=<script>alert($1$)&猫"


@pytest.fixture(scope="module")
def pretrained(tmp_path_factory):
    """A timm network whose "pretrained" weights are random and in a local file, so nothing is downloaded."""
    torch.manual_seed(0)
    path = tmp_path_factory.mktemp("weights") / "vit.pth"
    torch.save(timm.create_model("test_vit").state_dict(), path)
    return {"backbone": "test_vit", "pretrained": str(path), "input_size": 32}


@pytest.fixture
def folders():
    write_class_folders("labeled", {"red": 20, "green": 24, "blue": 3})
    write_class_folders("test", {"red": 5, "green": 5, "blue": 5, "noise": 5}, seed=1)
    write_class_folders("pool", {"green": 150, "yellow": 90, "white": 60}, seed=2)
    return ["--config=folders.yaml", "--data.labeled=labeled", "--data.unlabeled=pool", "--data.test=test"]


def fit(folders, pretrained, *flags, steps=60, folder="run"):
    model = [f"--model.{key}={value}" for key, value in pretrained.items()]
    return lightning(
        "fit", *folders, *model, f"--trainer.max_steps={steps}", "--trainer.default_root_dir", folder, *flags
    )


def table(path):
    with Path(path).open(encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file))


@pytest.mark.filterwarnings("error::UserWarning")
def test_the_whole_job(folders, pretrained, monkeypatch, capsys):
    Path("pool/notes.txt").write_text("not an image")
    options = [f"--{key}={value}" for key, value in pretrained.items()]
    assert lightning("audit", "--labeled=labeled", "--unlabeled=pool", "--output=audit", *options) == 0
    found = json.loads(Path("audit/audit.json").read_text())
    assert found["pool_size"] == 300
    assert found["verdicts"]["green"] == "present" and found["verdicts"]["blue"] == "too few labels to tell"
    assert found["verdicts"]["red"] == "absent" and found["estimated_counts"]["red"] == 0
    assert found["count_intervals"]["green"][0] <= 150 <= found["count_intervals"]["green"][1]
    groups = {}
    for row in table("audit/pool.csv"):
        groups.setdefault(row["group"], set()).add(Path(row["path"]).parent.name)
    assert groups.pop("") == {"green"}
    assert not any({"yellow", "white"} <= kinds for kinds in groups.values())
    assert {"yellow", "white"} <= {Path(row["path"]).parent.name for row in table("audit/label_next.csv")}
    assert "notes.txt" in Path("audit/report.html").read_text()

    decoded = []
    monkeypatch.setattr(cache, "decode", lambda path, framing: decoded.append(path) or decode(path, framing))
    assert fit(folders, pretrained) == 0
    assert {path.parent.parent.name for path in decoded if path.suffix == ".png"} == {"test"}  # the rest was cached
    assert summary()["test_accuracy"] == 1 and summary()["pool_auroc"] is None
    assert summary()["calibration"] == "cross-fitting"

    decoded.clear()
    assert lightning("predict", "--ckpt_path", LAST, "--images=pool") == 0
    assert lightning("predict", "--ckpt_path", LAST, "--images=labeled") == 0
    assert [len(table(name)) for name in ("predictions.csv", "predictions-2.csv")] == [300, 47]
    assert [path.name for path in decoded] == ["notes.txt"]
    Path("pool").rename("elsewhere")
    assert lightning("test", "--ckpt_path", LAST) == 0
    Path("elsewhere").rename("pool")

    shutil.move(LAST, "moved.ckpt")
    for gone in ("run", "labeled", "cache"):
        shutil.rmtree(gone)
    capsys.readouterr()
    monkeypatch.setattr(timm.models._builder, "load_pretrained", lambda *_, **__: pytest.fail("weights were fetched"))
    assert lightning("predict", "--ckpt_path=moved.ckpt", "--images=pool", "--output=out.csv") == 0
    assert "notes.txt: not an image" in capsys.readouterr().out
    rows = table("out.csv")
    assert list(rows[0]) == ["path", "label", "confidence", "unknown_score", "is_unknown"] and len(rows) == 300
    green = [row for row in rows if row["path"].startswith("pool/green/")]
    assert {row["label"] for row in green} == {"green"}
    assert np.mean([row["is_unknown"] == "False" for row in green]) > 0.85
    assert all(row["is_unknown"] == "True" for row in rows if row not in green)
    (alone,) = predict("moved.ckpt", green[7]["path"], cache=False)
    assert alone.unknown_score == pytest.approx(float(green[7]["unknown_score"]), abs=1e-3)


def assert_onnx_agrees(images):
    session = onnxruntime.InferenceSession("model.onnx")
    metadata = {key: json.loads(value) for key, value in session.get_modelmeta().custom_metadata_map.items()}
    answers = predict(LAST, images, precision="32-true")
    framing = Framing(**metadata["framing"] | {"channels": 3})
    pixels = np.stack([decode(Path(answer.path), framing).transpose(1, 2, 0) for answer in answers])
    label, probabilities, score, is_unknown = session.run(None, {"images": pixels})
    assert [metadata["class_names"][i] for i in label] == [answer.label for answer in answers]
    assert probabilities.max(1) == pytest.approx([answer.confidence for answer in answers], abs=1e-3)
    assert score == pytest.approx([answer.unknown_score for answer in answers], abs=1e-3)
    assert is_unknown.tolist() == [a.is_unknown for a in answers] == (score > metadata["unknown_threshold"]).tolist()
    assert session.run(None, {"images": pixels[:1]})[2] == pytest.approx(score[:1], abs=1e-4)
    assert [path.name for path in Path().glob("*onnx*")] == ["model.onnx"]
    assert b"site-packages" not in Path("model.onnx").read_bytes()


def test_a_frozen_model_exports(folders, pretrained):
    assert fit(folders, pretrained, "--trainer.enable_report=false") == 0
    assert lightning("export", "--ckpt_path", LAST, "--output", "model.onnx") == 0
    assert_onnx_agrees("test")


@pytest.mark.parametrize("method", METHODS)
def test_every_method_exports(method, toy):
    train(method, toy_data(toy), 20)
    export(LAST, "model.onnx")
    assert_onnx_agrees(write_class_folders("new", {"red": 3, "blue": 3, "noise": 3}, seed=5, size=23))


def test_a_gray_model_takes_color_files():
    flags = ["--model=Supervised", "--trainer.max_steps=20", "--trainer.enable_report=false"]
    assert lightning("fit", "--config=digits_case1.yaml", *flags, "--trainer.default_root_dir=run") == 0
    export(LAST, "model.onnx")
    assert_onnx_agrees(write_images("new", toy_images("noise", 4, size=24)))


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("finetune", [False, True])
def test_every_method_takes_a_pretrained_backbone(method, finetune, folders, pretrained):
    data = FolderDataModule("labeled", "pool/green", batch_size=4)
    model, _ = train(method, data, 3, model_arguments=pretrained | {"finetune": finetune})
    first = build(method, data, **pretrained).network.encoder.state_dict()
    reloaded = Method.load_from_checkpoint(LAST)
    changed = [
        name for name, weight in reloaded.ema.network.encoder.state_dict().items() if not weight.equal(first[name])
    ]
    assert bool(changed) == finetune
    assert (data.split.pool.store.ndim == 2) == (method in ("Supervised", "SupCon", "PoolMatch") and not finetune)
    assert model.evaluation.calibration.source == ("uncalibrated" if finetune else "cross-fitting")
    images = torch.from_numpy(toy_images("red", 2, size=32)).permute(0, 3, 1, 2)
    assert torch.equal(reloaded.predict(images).unknown_score, model.predict(images).unknown_score)


def test_finetuning_moves_the_encoder_gently(folders, pretrained):
    data, arguments = FolderDataModule("labeled"), pretrained | {"pretrained": Path(pretrained["pretrained"])}
    first = torch.nn.utils.parameters_to_vector(
        weight.contiguous() for weight in build("Supervised", data, **arguments).network.encoder.parameters()
    )
    model, _ = train("Supervised", data, 20, model_arguments=arguments | {"finetune": True, "weight_decay": 0})
    last = torch.nn.utils.parameters_to_vector(weight.contiguous() for weight in model.network.encoder.parameters())
    assert 0 < (last - first).norm() < 20 * 10 * 3e-4  # steps x momentum's gain x the rate, at a norm of 1


def test_a_run_that_stops_early_still_sets_a_threshold(folders):
    data = FolderDataModule("labeled", image_size=16)
    model, _ = train("Supervised", data, 1000, max_time={"microseconds": 300_000})
    assert model.steps_done < 1000 and np.isfinite(Method.load_from_checkpoint(LAST).evaluation.calibration.threshold)


def test_a_frozen_run_resumes_and_tests_without_its_weights_file(folders, pretrained):
    shutil.copy(pretrained["pretrained"], "copy.pth")
    assert fit(folders, pretrained | {"pretrained": "copy.pth"}, "--trainer.enable_report=false", steps=30) == 0
    Path("copy.pth").unlink()
    assert lightning("fit", "--config=run/config.yaml", "--ckpt_path", LAST, "--trainer.max_steps=40") == 0
    assert lightning("test", "--ckpt_path", LAST) == 0
    assert summary()["steps"] == 40 and summary()["test_accuracy"] == 1
    assert len(list(Path("cache/images").iterdir())) == 1


@pytest.mark.filterwarnings("error::UserWarning")
def test_without_validation_the_threshold_is_called_uncalibrated(folders, capsys):
    flags = ["--model.backbone=small_cnn", "--data.image_size=16", "--trainer.max_steps=20"]
    assert (
        lightning("fit", "--config=folders.yaml", "--data.labeled=labeled", *flags, "--trainer.default_root_dir=run")
        == 0
    )
    assert summary()["test_accuracy"] is None and "uncalibrated" in Path("run/report.html").read_text()
    predict(LAST, "test")
    assert "uncalibrated" in capsys.readouterr().out


def test_users_names_stay_text(folders, pretrained):
    for part in ("labeled", "test"):
        Path(part, "green").rename(Path(part, TRICKY))
    Path("pool/green").rename(Path("pool", TRICKY))
    assert fit(folders, pretrained) == 0
    audit("labeled", "pool", "audit", **pretrained)
    for page in (Path(folder, "report.html").read_text() for folder in ("run", "audit")):
        assert "<script" not in page and "&lt;script&gt;alert($1$)&amp;猫" in page
        assert set(re.findall(r'(?:src|href)="(\w+):', page)) == {"data"}  # nothing to fetch
        pictures = "".join(base64.b64decode(svg).decode() for svg in re.findall(r'svg\+xml;base64,([^"]+)', page))
        assert "<script" not in pictures and "&lt;script&gt;alert($1" in pictures
    os.chdir("pool")
    predict(f"../{LAST}", TRICKY, "../out.csv")
    row = table("../out.csv")[0]
    assert row["label"] == f"'{TRICKY}" and row["path"].startswith("./=") and Path(row["path"]).is_file()


def test_the_report_says_whether_the_pool_helped(toy):
    flags = [*toy_flags(toy, 12), "--floor=true", "--trainer.enable_report=true"]
    assert (
        lightning(
            "fit",
            "--model=CCPL",
            *flags,
            "--data.known=[red,yellow,noise]",
            "--data.shared=[red]",
            "--data.unknown=[blue]",
            "--trainer.default_root_dir=run",
        )
        == 0
    )
    assert lightning("fit", "--config=run/config.yaml", "--model=Supervised", "--trainer.default_root_dir=floor") == 0
    assert summary()["floor_accuracy"] == summary("floor")["test_accuracy"]
    page = Path("run/report.html").read_text()
    assert f"without it, the same network gets {summary()['floor_accuracy']:.2%}" in page
    assert all(title in page for title in ("Loss", "Known test images", "As the model sees it", "Least trusted"))


def test_outputs_never_replace_other_files(toy, folders):
    train("Supervised", toy_data(toy), 1)
    Path("labels.csv").write_text("path,label\na.png,red\n")
    for job in (
        lambda: predict(LAST, "test", "labels.csv"),
        lambda: predict(LAST, "test", LAST),
        lambda: export(LAST, LAST),
        lambda: audit("labeled", "pool", "labels.csv"),
    ):
        with pytest.raises(InputError, match="output"):
            job()
    assert Path("labels.csv").read_text() == "path,label\na.png,red\n"
    assert predict(LAST, "test", "out.csv") == predict(LAST, "test", "out.csv")


@pytest.mark.parametrize(
    ("command", "message"),
    [
        (f"predict --ckpt_path {LAST} --images nowhere", "nowhere does not exist"),
        (f"predict --ckpt_path {LAST} --images toy.txt", "not an image"),
        (f"predict --ckpt_path {LAST} --image toy.png", "Did you mean 'images'"),
        ("predict --images toy.png", "ckpt_path"),
        ("audit --labeled labeled --unlabeled pool --backbone small_cnn", "needs a pretrained backbone"),
        ("audit --labeled labeled --unlabeled pool --pretrained none.pth", "none.pth does not exist"),
        ("fit --config folders.yaml", "Give --data.labeled"),
        ("pedict", "Did you mean 'predict'"),
    ],
)
def test_mistakes_get_a_message(command, message, toy, folders, capsys):
    train("Supervised", toy_data(toy), 1)
    Path("toy.txt").write_text("words")
    Image.new("RGB", (4, 4)).save("toy.png")
    assert lightning(*command.split()) == 2
    assert message in capsys.readouterr().err


@pytest.mark.parametrize("labels_per_class", [5, 100])
def test_count_intervals_cover_the_truth_on_made_up_features(labels_per_class):
    torch.manual_seed(0)
    centers, truth, covered, errors = torch.randn(5, 32), [0, 100, 500], [], []
    labels = torch.arange(3).repeat_interleave(labels_per_class)
    pool_classes = torch.arange(5).repeat_interleave(torch.tensor([*truth, 200, 200]))
    for _ in range(40):
        labeled, pool = (centers[which] + 0.8 * torch.randn(len(which), 32) for which in (labels, pool_classes))
        affinity = Affinity(labeled, labels)
        estimates, intervals = count_classes(affinity.of_labeled(), labels, affinity.of(pool, torch.arange(1000)))
        covered += [low <= count <= high for count, (low, high) in zip([*truth, 400], intervals, strict=True)]
        errors.append(np.abs(estimates - [*truth, 400]).max())
        assert estimates.sum() == pytest.approx(1000)
    assert np.mean(covered) >= 0.95
    assert labels_per_class == 5 or np.mean(errors) < 60
