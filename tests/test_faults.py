"""Runs that are stopped, killed, starved of disk, or given a bad checkpoint."""

import errno
import json
import shlex
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest
import torch
from helpers import SignalAt, differences, lightning, summary, toy_data, toy_flags, train, write_toy_data

from ssl_mismatch import CCPL, FixMatch, InputError, Method, Supervised, TrainingError
from ssl_mismatch.checkpoints import RECORD, read_checkpoint
from ssl_mismatch.training.metrics_file import read_metrics

LAST = Path("run/checkpoints/last.ckpt")
FIXTURES = Path(__file__).parent / "fixtures"


def weights(folder):
    return read_checkpoint(Path(folder, "checkpoints/last.ckpt"))["state_dict"]


def start_and_wait_for(step, *flags):
    command = [sys.executable, "-m", "ssl_mismatch", "fit", *map(str, flags)]
    process = subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
    while not any(int(row["step"]) >= step for row in read_metrics(Path("run/metrics.csv"))):
        assert process.poll() is None, process.communicate()[0]
        time.sleep(0.01)
    return process


def test_ctrl_c_then_a_kill_lose_nothing(toy):
    flags = ["--model", "CCPL", *toy_flags(toy, 150), "--trainer.checkpoint_interval=2", "--trainer.accelerator=cpu"]
    assert lightning("fit", *flags, "--trainer.default_root_dir", "unbroken") == 0

    process = start_and_wait_for(10, *flags, "--trainer.default_root_dir", "run")
    process.send_signal(signal.SIGINT)
    output = process.communicate()[0]
    assert process.returncode == 130 and "Traceback" not in output
    resume = shlex.split(next(line for line in output.splitlines() if "--ckpt_path" in line))[2:]

    process = start_and_wait_for(read_checkpoint(LAST)["global_step"] + 10, *resume)
    process.kill()
    process.communicate()
    assert read_checkpoint(LAST)["global_step"] < 150
    with Path("run/metrics.csv").open("a") as file:
        file.write("14,0.0")  # half a row

    assert lightning("fit", *resume) == 0
    assert differences(weights("run"), weights("unbroken")) == []
    rows = [[(r["step"], r["loss/total"]) for r in read_metrics(Path(f, "metrics.csv"))] for f in ("run", "unbroken")]
    assert rows[0] == rows[1]
    starts = json.loads(Path("run/run.json").read_text())["starts"]
    assert len(starts) == 3 and torch.__version__.startswith(starts[0]["versions"]["torch"])


def test_a_moved_run_resumes_and_extends_from_its_checkpoint_alone(toy):
    assert lightning("fit", "--model", "FlexMatch", *toy_flags(toy), "--trainer.default_root_dir", "first") == 0
    Path("first").rename("run")
    finished = summary()
    assert lightning("fit", "--ckpt_path", LAST) == 0 and summary() == finished
    Path("run/summary.json").unlink()  # as if killed during the test
    assert lightning("fit", "--ckpt_path", LAST) == 0 and summary()["test_accuracy"] == finished["test_accuracy"]
    older = shutil.copy(LAST, LAST.with_name("older.ckpt"))
    assert lightning("fit", "--ckpt_path", LAST, "--trainer.max_steps", 9) == 0
    assert summary()["steps"] == read_checkpoint(LAST)["global_step"] == 9
    assert [row["step"] for row in read_metrics(Path("run/metrics.csv")) if row["lr"]] == list("123456789")
    assert lightning("fit", "--ckpt_path", older, "--trainer.max_steps", 7) == 2
    assert read_checkpoint(LAST)["global_step"] == 9


def test_a_full_disk_leaves_the_last_checkpoint(toy, monkeypatch):
    write_bytes, writes = Path.write_bytes, []

    def until_full(path, contents):
        writes.append(path)
        if len(writes) > 2:
            write_bytes(path, contents[:1000])
            raise OSError(errno.ENOSPC, "No space left on device")
        return write_bytes(path, contents)

    monkeypatch.setattr(Path, "write_bytes", until_full)
    with pytest.raises(TrainingError, match=r"last.ckpt: No space left"):
        train("Supervised", toy_data(toy), 10, checkpoint_interval=3)
    assert read_checkpoint(LAST)["global_step"] == 3
    assert list(LAST.parent.iterdir()) == [LAST]


def test_a_loss_that_is_not_finite_names_its_step_and_term(toy):
    class Breaks(FixMatch):
        def losses(self, batch):
            terms = super().losses(batch)
            return terms | {"unlabeled": terms["unlabeled"] * (torch.nan if self.global_step >= 4 else 1)}

    with pytest.raises(TrainingError, match="'unlabeled' is not finite at step 5"):
        train(Breaks, toy_data(toy), 20, checkpoint_interval=3, log_every_n_steps=100)
    assert read_checkpoint(LAST)["global_step"] == 3


def test_divergence_stops_the_command(toy, capsys):
    flags = [*toy_flags(toy, 30), "--model.lr=1e30", "--trainer.checkpoint_interval=1"]
    assert lightning("fit", "--model", "CCPL", *flags, "--trainer.default_root_dir", "run") == 1
    assert "not finite" in capsys.readouterr().err
    assert all(tensor.isfinite().all() for tensor in weights("run").values())


def test_a_collapse_is_reported(toy, capsys):
    class Collapses(Supervised):
        def losses(self, batch):
            return super().losses(batch._replace(labels=torch.ones_like(batch.labels)))

    train(Collapses, toy_data(toy), 20)
    assert "calls every image 'green'" in capsys.readouterr().out
    assert summary()["collapsed_to"] == "green"


@pytest.mark.parametrize(
    ("flag", "message"),
    [
        ("--seed_everything=1", "trained on other data"),
        ("--data.pool_per_class=14", "trained on other data"),
        ("--data.batch_size=4", "labeled_batch was 8, now 4"),
        ("--trainer.max_steps=1", "past the max_steps"),
        ("--model.lr=0.5", "lr was 0.03, now 0.5"),
        ("--model=FixMatch", "method was CCPL, now FixMatch"),
    ],
)
def test_resuming_with_other_data_or_settings_is_refused(flag, message, toy, capsys):
    assert lightning("fit", "--model", "CCPL", *toy_flags(toy, 2), "--trainer.default_root_dir", "run") == 0
    before = {path: path.read_bytes() for path in Path("run").rglob("*.*")}
    assert lightning("fit", "--config", "run/config.yaml", "--ckpt_path", LAST, flag) == 2
    assert message in capsys.readouterr().err
    assert {path: path.read_bytes() for path in Path("run").rglob("*.*")} == before


class LeavesAMark:
    def __reduce__(self):
        return Path.touch, (Path("mark"),)


def edit(**changes):
    def spoil():
        checkpoint = read_checkpoint(LAST)
        for key, value in changes.items():
            record = checkpoint[RECORD]
            record[key] = record[key] | value if isinstance(value, dict) else value
        torch.save(checkpoint, LAST)

    return spoil


def flip_a_bit():
    contents = bytearray(LAST.read_bytes())
    contents[len(contents) // 2] ^= 1
    LAST.write_bytes(contents)


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda: LAST.write_bytes(LAST.read_bytes()[:5000]), "is damaged"),
        (lambda: LAST.write_bytes(b""), "is damaged"),
        (flip_a_bit, "checksum does not match"),
        (lambda: torch.save({"state_dict": {}}, LAST), "not a checkpoint of ssl-mismatch"),
        (lambda: torch.save({"state_dict": LeavesAMark()}, LAST), "more than tensors"),
        (edit(format=99), "has format 99"),
        (edit(method="marker.Method"), "was not imported"),
        (edit(arguments={"backbone": "marker:Encoder"}), "was not imported"),
        (edit(arguments={"backbone": "marker.Encoder"}), "was not imported"),
    ],
)
def test_bad_checkpoints_are_refused_by_name_and_run_nothing(spoil, message, toy, capsys, monkeypatch):
    Path("marker.py").write_text("open('mark', 'w')")
    monkeypatch.syspath_prepend(Path.cwd())
    train("Supervised", toy_data(toy), 1)
    spoil()
    before = LAST.read_bytes()
    for command in ("fit", "test"):
        assert lightning(command, "--ckpt_path", LAST) == 2
        error = capsys.readouterr().err
        assert message in error and str(LAST) in error
    with pytest.raises(InputError, match=message):
        Method.load_from_checkpoint(LAST)
    assert LAST.read_bytes() == before and not Path("mark").exists()


@pytest.mark.parametrize(
    "spoil",
    [
        edit(data="marker.Data"),
        edit(arguments={"_instantiator": "marker.call", "lr": {"class_path": "marker.Call"}}),
        edit(trainer={"callbacks": ["marker.Callback"], "max_steps": {"class_path": "marker.Call"}}),
    ],
)
def test_no_other_field_of_a_checkpoint_can_name_code(spoil, toy, monkeypatch):
    Path("marker.py").write_text("open('mark', 'w')")
    monkeypatch.syspath_prepend(Path.cwd())
    train("Supervised", toy_data(toy), 1)
    spoil()
    assert lightning("fit", "--ckpt_path", LAST) == 2
    assert not Path("mark").exists()


def test_a_subclass_that_fixes_an_argument_reloads_and_another_method_does_not(toy):
    class Strict(FixMatch):
        def __init__(self, num_classes: int, extra: int = 1, **recipe):
            super().__init__(num_classes, threshold=0.99, **recipe)
            self.extra = extra

    train(Strict, toy_data(toy), 1, model_arguments={"extra": 7})
    reloaded = Strict.load_from_checkpoint(LAST)
    assert (reloaded.threshold, reloaded.extra) == (0.99, 7)
    train("FixMatch", toy_data(toy), 1, "other")
    with pytest.raises(InputError, match="holds FixMatch, not CCPL"):
        CCPL.load_from_checkpoint("other/checkpoints/last.ckpt")


@pytest.mark.parametrize(
    ("name", "method", "as_trained"),
    [
        ("format_1", "CCPL", {"batch_norm": True}),
        ("format_1_poolmatch", "PoolMatch", {}),
        ("format_2", "PoolMatch", {}),
    ],
)
def test_a_checkpoint_of_each_format_opens_predicts_and_resumes(name, method, as_trained):
    """Each fixture is a run on the toy data, stopped at step 20 of 30, with the answers that it gave then."""
    data, path = toy_data(write_toy_data(Path("toy.npz"))), FIXTURES / f"{name}.ckpt"
    backbone = {"backbone": "helpers:TinyEncoder"}
    model = Method.load_from_checkpoint(path, **backbone)
    expected = json.loads(path.with_suffix(".json").read_text())
    logits, scores = model.predict(data.split.test.take(slice(0, None, 14)))
    torch.testing.assert_close(logits, torch.tensor(expected["logits"]), atol=1e-4, rtol=0)
    torch.testing.assert_close(scores, torch.tensor(expected["unknown_score"]), atol=1e-4, rtol=0)

    resumed, _ = train(method, data, 30, ckpt_path=path, model_arguments=backbone | as_trained)
    assert resumed.steps_done == 30
    if method == "CCPL":
        assert (resumed.queue.pushed > model.queue.pushed).all()
    else:
        assert torch.equal(resumed.known_prior, model.known_prior) and resumed.nearest_labeled.references.any(1).all()


def test_sigterm_on_the_last_step_still_saves_it(toy):
    with pytest.raises(SystemExit, match="143"):
        train("Supervised", toy_data(toy), 3, callbacks=[SignalAt(3)])
    assert read_checkpoint(LAST)["global_step"] == 3
