import json
import os
import re
import runpy
import shutil
import socket
import subprocess
import sys
from pathlib import Path

import miniatures
import pytest
import yaml
from helpers import METHODS, SignalAt, lightning, summary, toy_data, toy_flags, train, write_class_folders
from wandb.proto.wandb_internal_pb2 import Record

from ssl_mismatch.data.catalog import DATA_SETS
from ssl_mismatch.presets import preset_names, read_config, settle
from ssl_mismatch.training.metrics_file import read_metrics
from ssl_mismatch.training.tracking import wandb_mode
from ssl_mismatch.training.trainer import run_folder

EXAMPLES = Path(__file__).parent.parent / "examples"
QUICK = ["--trainer.max_steps=4", "--trainer.enable_report=false", "--floor=false"]
IN_RUN = ["--trainer.default_root_dir", "run"]


def saved_model(folder):
    return yaml.safe_load(Path(folder, "config.yaml").read_text())["model"]["init_args"]


def contents(folder):
    return {path: path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


def test_the_quick_start_in_a_real_process():
    command = [Path(sys.executable).with_name("lightning"), "fit", "--config", "digits_case1.yaml"]
    done = subprocess.run(command, capture_output=True, text=True, stdin=subprocess.DEVNULL, check=True)
    (folder,) = Path("runs").iterdir()
    result = summary(folder)
    assert result["test_accuracy"] >= 0.93 and result["pool_auroc"] > 0.5 and result["seconds_per_step"] > 0
    assert (result["method"], result["seed"], result["steps"]) == ("CCPL", 0, 600)
    assert f"CCPL gets {result['test_accuracy']:.2%}" in done.stdout and "private" in done.stdout
    assert " left" in done.stderr and "Warning" not in done.stderr
    assert (folder / "checkpoints/last.ckpt").is_file()
    assert set(read_metrics(folder / "metrics.csv")[0]) >= {
        *(f"loss/{name}" for name in ("supervised", "spl", "ood", "pri", "ssl", "total")),
        *(f"pool/{name}" for name in ("share_in_use", "pseudo_label_accuracy", "weight_shared", "weight_unknown")),
        *("similarity_ratio/0", "speed/images_per_second", "val/accuracy", "val/pool_auroc", "test/recall/5"),
    }


def words_and_modules(*commands):
    script = "import sys; from ssl_mismatch.cli import main\nfor command in sys.argv[1:]:\n"
    script += "    try: main(command.split())\n    except SystemExit: pass\nprint(*sys.modules)"
    return set(re.split(r"[\s,]+", subprocess.check_output([sys.executable, "-c", script, *commands], text=True)))


def test_help_and_list_need_no_torch():
    words = words_and_modules("--help", "list", "compare --help")
    assert {"fit", "--seeds", *METHODS, *preset_names()} <= words and "torch" not in words


def test_wandb_timm_and_figures_load_only_when_used():
    words = words_and_modules("fit --config digits_case1.yaml --trainer.max_steps 2 --trainer.enable_report false")
    assert "gets" in words and not {"wandb", "timm", "ssl_mismatch.reporting.figures"} & words


def test_the_time_spent_on_data_is_reported(toy):
    assert lightning("fit", "--model=FixMatch", *toy_flags(toy), "--trainer.default_root_dir=run") == 0
    assert float([row for row in read_metrics(Path("run/metrics.csv")) if row["lr"]][-1]["speed/data_seconds"]) > 0


def test_fit_explains_its_settings(capsys):
    assert lightning("fit", "--help") == lightning("fit", "--model.help", "CCPL") == 0
    text = capsys.readouterr().out
    assert "--trainer.max_steps" in text and "queue_length" in text and "labeled_strong_share" in text


def miniature_flags(preset, root, monkeypatch):
    """Write the data that a preset expects, and shrink its counts to fit."""
    dataset = read_config(preset)["data"].get("dataset")
    counts = ["--data.labels_per_class=1", "--data.pool_per_class=2", "--data.validation_per_class=1"]
    if dataset is None:
        write_class_folders("labeled", {"red": 5, "green": 5})
        write_class_folders("pool", {"red": 3, "noise": 3}, seed=1)
        return ["--data.labeled=labeled", "--data.unlabeled=pool"]
    spec = DATA_SETS[dataset]
    if dataset == "digits":
        return []
    if dataset.startswith("imagenet"):
        names = miniatures.write_imagenet(root, 105 if dataset == "imagenet100" else 231)
        if dataset == "imagenet200":
            Path("groups.csv").write_text("class,group\n" + "\n".join(f"{n},{i // 11}" for i, n in enumerate(names)))
            counts += ["--data.hierarchy=groups.csv", "--data.image_size=32"]
    else:
        parts = miniatures.both(len(spec.label_names), spec.image_size, per_class=4, gray=dataset == "mnist")
        if dataset.startswith("cifar"):
            miniatures.write_cifar(root, parts, spec.label_names, monkeypatch)
        else:
            getattr(miniatures, f"write_{dataset.replace('mnist', 'idx')}")(root, parts)
    return [*counts, "--data.root", root]


@pytest.mark.parametrize("preset", preset_names())
def test_every_preset_runs_with_chmatch(preset, tmp_path, monkeypatch):
    flags = miniature_flags(preset, tmp_path / "data", monkeypatch)
    if preset not in ("cifar10_case4.yaml", "stl10_1000.yaml", "imagenet200_1percent.yaml"):
        flags += ["--model.backbone", "small_cnn"]
    tiny = [*QUICK, "--trainer.max_steps=1", "--data.batch_size=2", "--data.unlabeled_ratio=1"]
    assert lightning("fit", "--config", preset, "--model", "CHMatch", *flags, *tiny, *IN_RUN) == 0
    groups = yaml.safe_load(Path("run/hierarchy.yaml").read_text())
    assert len(groups) >= 2 and sum(map(len, groups.values())) == len(summary()["test_recall"])
    expected = {"imagenet100": 60, "imagenet200": 200, "cifar100": 100}.get(preset.partition("_")[0])
    assert expected in (None, len(summary()["test_recall"]))
    assert saved_model("run")["distribution_alignment"] == bool(re.search(r"_\d", preset))


def test_presets_follow_their_papers():
    def settings(name):
        config = settle(read_config(name))
        return config["model"] | config["data"] | config["trainer"]

    ccpl = {"backbone": "wrn_28_2", "batch_size": 50, "unlabeled_ratio": 1, "max_steps": 15_000, "case": 4}
    chmatch = {"batch_size": 64, "unlabeled_ratio": 7, "max_steps": 2**20, "labels_per_class": 4}
    assert settings("cifar10_case4.yaml").items() >= ccpl.items()
    assert settings("cifar100_400.yaml").items() >= (chmatch | {"weight_decay": 1e-3}).items()
    assert settings("cifar10_40.yaml").items() >= (chmatch | {"last_share": 0.95}).items()


def test_another_method_keeps_the_recipe_and_resets_its_own_arguments():
    Path("mine.yaml").write_text(
        "extends: digits_case1.yaml\nmodel: {lr: 1e-2, temperature: 0.5}\nmethods: {CHMatch: {last_share: 0.6}}"
    )
    assert lightning("fit", "--config", "mine.yaml", *QUICK, *IN_RUN) == 0
    assert lightning("fit", "--model.ema_decay=0.9", "--config=run/config.yaml", "--model", "CHMatch") == 0
    (second,) = Path("runs").iterdir()
    assert saved_model("run")["temperature"] == 0.5
    expected = {"lr": 0.01, "backbone": "small_cnn", "ema_decay": 0.9, "temperature": 0.1, "last_share": 0.6}
    assert saved_model(second).items() >= expected.items()
    assert summary(second)["split"] == summary()["split"]


def test_a_local_file_wins_over_a_preset():
    Path("digits_case1.yaml").write_text("extends: digits_case1.yaml\nmodel: Supervised")
    assert lightning("fit", "-c", "digits_case1.yaml", *QUICK, *IN_RUN) == 0
    assert summary()["method"] == "Supervised"


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--model FixMach", "Did you mean 'FixMatch'"),
        ("--model.temprature 1", "Did you mean 'temperature'"),
        ("--model.threshold 0.9", "no CCPL setting 'threshold'"),
        ("--trainer.max_step 1", "Did you mean 'max_steps'"),
        ("--max_steps 1", "Did you mean 'trainer.max_steps'"),
        ("--config typo.yaml", "Did you mean 'batch_size'"),
        ("--config digit_case2.yaml", "Did you mean 'digits_case2.yaml'"),
        ("--config endless.yaml", "nested over"),
        ("--config loop.yaml", "extends itself"),
        ("--model.backbone wrn_27_2", "the depth is"),
        ("--model.backbone smal_cnn", "Did you mean 'small_cnn'"),
        ("--seed_everything -1", "from 0 to"),
        ("--trainer.max_epochs 1", "Did you mean 'max_steps'"),
        ("--data.batch_size null", "batch_size"),
        ("--model.backbone torch.nn:Linear", "needs no arguments"),
        ("--model.lr fast", "fast"),
        ("--model.lr -1", "lr must be above 0"),
        ("--model.num_classes 3", "comes from the data"),
        ("--model nowhere.Method", "Could not import"),
        ("--data.known [0,1,x] --data.shared [] --data.unknown []", "no class 'x'"),
        ("--data.pool_per_class 9999", "too few"),
        ("--trainer.max_steps 0", "1 or more"),
        ("--trainer.accelerator abacus", "abacus"),
        ("--ckpt_path missing.ckpt", "does not exist"),
    ],
)
def test_mistakes_get_a_message_and_leave_nothing_behind(flags, message, capsys):
    Path("typo.yaml").write_text("data: {batchsize: 4}")
    Path("endless.yaml").write_text("data: &data {known: [*data]}")
    Path("loop.yaml").write_text("extends: ./loop.yaml")
    assert lightning("fit", "--config", "digits_case1.yaml", *flags.split()) == 2
    assert message in capsys.readouterr().err
    assert not Path("runs").exists()


def test_no_command_harms_a_finished_run(capsys):
    fit = ["fit", "--config", "digits_case1.yaml", *QUICK]
    assert lightning(*fit, *IN_RUN) == lightning(*fit) == lightning(*fit) == 0
    assert len(list(Path("runs").iterdir())) == 2
    before = contents("run")
    assert lightning(*fit, *IN_RUN) == 2
    assert lightning(*fit, *IN_RUN, "--ckpt_path", next(Path("runs").glob("*/checkpoints/last.ckpt"))) == 2
    assert capsys.readouterr().err.count("already holds a run") == 2
    assert lightning("test", "--ckpt_path", "run/checkpoints/last.ckpt") == 0
    assert f"{summary()['test_accuracy']:.2%} of 359 test images" in capsys.readouterr().out
    assert lightning("validate", "--config", "run/config.yaml", "--ckpt_path", "run/checkpoints/last.ckpt") == 0
    assert f"{summary()['validation_accuracy']:.2%} of 90 validation images" in capsys.readouterr().out
    assert contents("run") == before


def test_a_users_method_from_the_command_line(capsys, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    shutil.copy(EXAMPLES / "new_method.py", ".")
    method = ["--model", "new_method.SharpMatch"]
    flags = ["--model.temperature=0.4", "--trainer.max_steps=150", *IN_RUN]
    assert lightning("fit", "--config", "digits_case1.yaml", *method, *flags) == 0
    assert summary()["test_accuracy"] > 0.8 and saved_model("run")["temperature"] == 0.4
    assert lightning("test", "--ckpt_path", "run/checkpoints/last.ckpt") == 2
    assert "add --model new_method.SharpMatch" in capsys.readouterr().err
    assert lightning("test", "--ckpt_path", "run/checkpoints/last.ckpt", *method) == 0


def test_the_plain_python_example(monkeypatch):
    monkeypatch.setattr(sys, "argv", ["plain_python.py", "150"])
    example = runpy.run_path(str(EXAMPLES / "plain_python.py"))
    assert example["trainer"].callback_metrics["test/accuracy"] > 0.8
    assert example["unknown_score"].shape == (8,)


def test_the_callbacks_in_a_strangers_module():
    example = runpy.run_path(str(EXAMPLES / "own_module.py"))
    assert example["accuracy"] > 0.7
    assert example["model"].confident.policy.pushed > 0


def wandb_records(folder):
    """The records of W&B's offline files: a LevelDB log, in blocks of 32 KiB after a header of 7 bytes."""
    for file in sorted(Path(folder).glob("wandb/offline-run-*/*.wandb")):
        data, position, pieces = file.read_bytes(), 7, b""
        while position + 7 <= len(data):
            if 32768 - position % 32768 < 7:
                position += 32768 - position % 32768
                continue
            length, kind = int.from_bytes(data[position + 4 : position + 6], "little"), data[position + 6]
            pieces += data[position + 7 : position + 7 + length]
            position += 7 + length
            if kind in (1, 4):  # a whole record, or the last piece of one
                yield Record.FromString(pieces)
                pieces = b""


def wandb_history(records):
    rows = (record.history.item for record in records if record.HasField("history"))
    return [{item.key or ".".join(item.nested_key): item.value_json for item in row} for row in rows]


def test_wandb_gets_the_config_and_metrics_as_one_run_across_a_resume(toy):
    os.environ["WANDB_MODE"] = "offline"
    stop = json.dumps({"class_path": f"helpers.{SignalAt.__name__}", "init_args": {"step": 3}})
    extras = [f"--trainer.callbacks+={stop}", "--trainer.enable_report=true"]
    assert lightning("fit", "--model", "CCPL", *toy_flags(toy), *IN_RUN, *extras) == 143
    assert lightning("fit", "--config", "run/config.yaml", "--ckpt_path", "run/checkpoints/last.ckpt") == 0

    records = list(wandb_records("run"))
    runs = [record.run for record in records if record.HasField("run")]
    assert {run.run_id for run in runs} == {json.loads(Path("run/run.json").read_text())["id"]}
    assert {"method", "model", "data", "trainer"} <= {item.key for item in runs[0].config.update}
    history = wandb_history(records)
    assert {"report/Loss", "report/Most trusted"} <= {name.partition(".")[0] for row in history for name in row}
    assert [row["trainer/global_step"] for row in history if "loss/spl" in row] == list("123456")
    assert set(read_metrics(Path("run/metrics.csv"))[0]) - {"step"} <= {name for row in history for name in row}


def test_two_runs_in_one_process_are_two_wandb_runs(toy):
    os.environ["WANDB_MODE"] = "offline"
    folders = [run_folder(train("Supervised", toy_data(toy), 2, name, logger=True)[1]) for name in ("a", "b")]
    for folder in folders:
        folder.close()
        assert sum("lr" in row for row in wandb_history(wandb_records(folder.path))) == 2


def test_wandb_is_left_alone_without_an_account_and_offline_without_a_server():
    assert wandb_mode() is None
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        os.environ["WANDB_BASE_URL"] = f"http://127.0.0.1:{closed.getsockname()[1]}"
        os.environ["no_proxy"] = "127.0.0.1"
        Path("netrc").write_text("machine 127.0.0.1 login user password key")
        assert wandb_mode() == "offline"
    os.environ["WANDB_MODE"] = "disabled"
    assert wandb_mode() is None
