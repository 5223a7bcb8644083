import csv
import json
import math
import os
import re
import shutil
import signal
import statistics
import subprocess
import sys
import time
from pathlib import Path

import pytest
import torch
import yaml
from helpers import TOY_SPLIT, differences, lightning

from ssl_mismatch import compare
from ssl_mismatch.cli.comparing import METHOD_SETS, _plan
from ssl_mismatch.reporting.tables import latex_table, markdown_table
from ssl_mismatch.workflows.scheduling import Job, plan_slots, run_jobs

EXAMPLES = Path(__file__).parent.parent / "examples"
QUICK = ["--trainer.enable_report=false", "--trainer.logger=false"]


def write_config(path, toy, steps=6, **data):
    settings = {"model": {"class_path": "CCPL", "backbone": "small_cnn"}, "trainer": {"max_steps": steps}}
    Path(path).write_text(yaml.safe_dump(settings | {"data": TOY_SPLIT | {"root": str(toy)} | data}))
    return path


def read(path):
    return list(csv.DictReader(Path(path).read_text(encoding="utf-8").splitlines()))


@pytest.fixture(scope="module")
def finished(tmp_path_factory, toy):
    folder = tmp_path_factory.mktemp("compare")
    configs = [write_config(folder / "two_shared.yaml", toy), write_config(folder / "one.yaml", toy, shared=["blue"])]
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        patch.setenv("SSL_MISMATCH_CACHE", str(folder / "cache"))
        flags = ["--methods", "FixMatch", "FixMatch:threshold=0.5", "--seeds", 0, 1, "--output", "out", *QUICK]
        assert lightning("compare", "--config", *configs, *flags) == 0
    return folder


@pytest.fixture
def comparison(finished, tmp_path):
    shutil.copytree(finished, tmp_path, dirs_exist_ok=True)
    return Path("out")


def test_every_method_gets_the_floors_split_and_recipe(comparison):
    rows = read(comparison / "results.csv")
    assert sorted((row["config"], row["variant"], row["seed"]) for row in rows) == [
        (config, variant, seed)
        for config in ("one.yaml", "two_shared.yaml")
        for variant in ("FixMatch", "FixMatch (threshold=0.5)", "Supervised")
        for seed in "01"
    ]
    assert len({row["split"] for row in rows}) == len({(row["config"], row["seed"], row["split"]) for row in rows}) == 4
    assert {(row["backbone"], row["steps"]) for row in rows} == {("small_cnn", "6")}
    for row in rows:
        summary = json.loads((comparison / row["folder"] / "summary.json").read_text())
        assert summary.keys() <= row.keys()
        assert float(row["pool_auroc"]) == pytest.approx(summary["pool_auroc"], rel=1e-5)
    assert "Accuracy against mismatch" in (comparison / "report.html").read_text(encoding="utf-8")


def test_means_and_the_paired_interval(comparison):
    accuracies = {"Supervised": [0.5, 0.7], "FixMatch": [0.6, 0.82]}
    for method, values in accuracies.items():
        for seed, value in enumerate(values):
            path = comparison / f"one/{method}-seed{seed}/summary.json"
            path.write_text(json.dumps(json.loads(path.read_text()) | {"test_accuracy": value}))
    assert lightning("compare", "--output", comparison) == 0
    row = next(row for row in read(comparison / "means.csv") if (row["table"], row["variant"]) == ("one", "FixMatch"))
    margin = 12.7062 * statistics.stdev([0.1, 0.12]) / math.sqrt(2)  # Student's t with one degree of freedom
    expected = {
        "test_accuracy": 0.71,
        "test_accuracy_std": 0.22 / math.sqrt(2),
        "gain": 0.11,
        "gain_low": 0.11 - margin,
    }
    assert {name: float(row[name]) for name in expected} == pytest.approx(expected, rel=1e-3)
    for name, plus_minus in {"results.md": "±", "results.tex": r"$\pm$", "report.html": "±"}.items():
        text = (comparison / name).read_text(encoding="utf-8")
        assert f"71.00 {plus_minus} 15.56" in text and "+11.00 [-1.71, +23.71]" in text


def test_finished_runs_are_skipped_and_other_settings_never_averaged(comparison):
    def written():
        return {path: path.stat().st_mtime_ns for path in comparison.glob("*/*/**/*")}

    before = written()
    assert len(compare("one.yaml", "FixMatch", [0, 1], comparison, flags=["--trainer.max_steps=6"])) == 12
    assert written() == before

    compare("one.yaml", "FixMatch", [0], comparison, flags=["--trainer.max_steps=3", *QUICK])
    assert before.items() <= written().items()
    seeds = {row["table"]: row["seeds"] for row in read(comparison / "means.csv") if row["variant"] == "FixMatch"}
    assert seeds == {"one (trainer.max_steps=6)": "2", "one (trainer.max_steps=3)": "1", "two_shared": "2"}


def test_runs_of_a_method_that_has_since_changed_are_kept_apart(toy):
    config = write_config("toy.yaml", toy)
    compare(config, "PoolMatch", [0], "out", flags=QUICK)
    for path in Path("out").rglob("run.json"):
        record = json.loads(path.read_text())
        record["starts"][0]["versions"]["ssl-mismatch"] = "0.2.0"
        path.write_text(json.dumps(record))
    assert {row["variant"]: Path(row["folder"]).name for row in compare(config, "PoolMatch", [0], "out", 1, QUICK)} == {
        "Supervised": "Supervised-seed0",
        "PoolMatch (version=0.2.0)": "PoolMatch-seed0",
        "PoolMatch": "PoolMatch-seed0-2",
    }


def test_the_time_left_counts_earlier_steps_as_done_before_the_start(capsys):
    jobs = [Job(name, [], Path(name), 100, {}) for name in ("new", "resumed")]
    Path("resumed").mkdir()
    Path("resumed/metrics.csv").write_text("step\n90\n")
    run_jobs(jobs, [{"OMP_NUM_THREADS": "1"}], "builtins:len", lambda job, failure: None)
    bars = re.findall(r"([\d.]+)/2 runs \[(\S+) left", capsys.readouterr().err)
    assert (bars[0], bars[-1]) == (("0.9", "?"), ("2.0", "00:00"))


def test_a_failed_run_is_reported_and_the_rest_go_on(toy, capsys):
    Path("doomed.py").write_text(
        "import os, ssl_mismatch\n"
        "class Crash(ssl_mismatch.Supervised):\n"
        "    def losses(self, batch): os.kill(os.getpid(), 9)\n"
    )
    methods = ["doomed.Crash", "FixMatch:threshold=-1", "FixMatch"]
    config = write_config("toy.yaml", toy)
    assert lightning("compare", "--config", config, "--methods", *methods, "--seeds", 0, *QUICK) == 1
    assert "2 of 4 run(s) failed" in capsys.readouterr().err
    assert sorted(row["variant"] for row in read("comparison/results.csv")) == ["FixMatch", "Supervised"]
    for name in ("results.md", "report.html"):
        text = Path("comparison", name).read_text(encoding="utf-8")
        assert "killed by SIGKILL" in text and "threshold must be 0 or more" in text


def test_a_stopped_comparison_resumes_to_the_same_weights(toy):
    flags = ["--config", write_config("toy.yaml", toy, steps=300), "--methods", "Supervised", "--seeds", "0", *QUICK]
    process = subprocess.Popen([sys.executable, "-m", "ssl_mismatch", "compare", *flags, "--output", "stopped"])
    checkpoint = "toy/Supervised-seed0/checkpoints/last.ckpt"
    while not Path("stopped", checkpoint).exists():
        assert process.poll() is None
        time.sleep(0.02)
    process.send_signal(signal.SIGTERM)
    assert process.wait(timeout=120) == 143
    assert 0 < torch.load(f"stopped/{checkpoint}")["global_step"] < 300

    assert [lightning("compare", *flags, "--output", output) for output in ("stopped", "unbroken")] == [0, 0]
    assert len(json.loads(Path("stopped/toy/Supervised-seed0/run.json").read_text())["starts"]) == 2
    assert (
        differences(*(torch.load(f"{output}/{checkpoint}")["state_dict"] for output in ("stopped", "unbroken"))) == []
    )


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--methods", "Fixmach"], "Did you mean 'FixMatch'"),
        (["--methods", "FixMatch:treshold=1"], "Did you mean 'threshold'"),
        (["--methods", "FixMatch:threshold=high"], "threshold"),
        (["--methods", "FixMatch:lr=1"], "All methods share 'lr'"),
        (["--model.threshold", "0.5"], "NAME:threshold=VALUE"),
        (["--seed_everything", "1"], "--seeds"),
        (["--seeds", "one"], "invalid int"),
        (["--seeds", "-1"], "seeds from 0"),
        (["--trainer.devices", "2"], "one device"),
        (["--trainer.max_step", "2"], "Did you mean 'max_steps'"),
        (["--output", "mine"], "results.csv of something else"),
    ],
)
def test_mistakes_are_refused_before_any_training(flags, message, capsys):
    Path("mine").mkdir()
    Path("mine/results.csv").write_text("my,own\n")
    assert lightning("compare", "--config", "digits_case1.yaml", *flags) == 2
    assert message in capsys.readouterr().err
    assert [path.as_posix() for path in Path().rglob("*")] == ["mine", "mine/results.csv"]


def test_every_method_set_names_real_arguments():
    sets = [name for name in METHOD_SETS if name.endswith("ablation")]
    jobs, _ = _plan(["digits_case1.yaml"], sets, [0], Path("out"), [])
    assert len({job.folder for job in jobs}) == 1 + sum(len(METHOD_SETS[name]) for name in sets)
    assert {*METHOD_SETS["ccpl_paper"], *METHOD_SETS["chmatch_paper"]} < set(METHOD_SETS["all"])


def test_workers_get_a_gpu_each_or_share_the_cores(monkeypatch):
    monkeypatch.setattr(torch, "get_num_threads", lambda: 8)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "2,5")
    assert plan_slots(None, jobs=9, gpus=2) == [{"OMP_NUM_THREADS": "4", "CUDA_VISIBLE_DEVICES": n} for n in "25"]
    assert plan_slots(4, jobs=2, gpus=0) == [{"OMP_NUM_THREADS": "4"}] * 2


def test_runs_form_one_wandb_group_and_have_the_papers_figures(toy):
    os.environ["WANDB_MODE"] = "offline"
    flags = ["--trainer.val_check_interval", 2, "--trainer.log_every_n_steps", 1]
    compare(write_config("toy.yaml", toy), ["CCPL:batch_norm=true", "CHMatch"], [0], "my-study", flags=flags)
    records = list(Path("my-study").rglob("*.wandb"))
    assert len(records) == 3 and all(b"\x08my-study" in record.read_bytes() for record in records)

    def titles(path):
        return set(re.findall("<h3>(.*?)</h3>", Path("my-study", path).read_text(encoding="utf-8")))

    ccpl, chmatch = titles("toy/CCPL-batch_norm=true-seed0/report.html"), titles("toy/CHMatch-seed0/report.html")
    assert {"The weight w at step 2", "The weight w at step 6", "Similarity ratio t by class"} <= ccpl
    assert "Thresholds" in chmatch and any(title.startswith("t-SNE") for title in chmatch)
    assert {"Gain over the floor", "Validation accuracy", "Thresholds"} <= titles("report.html")
    assert any(title.endswith("similarity ratio t by class") for title in titles("report.html"))


def test_the_example_sweeps_command_runs():
    sweep = yaml.safe_load((EXAMPLES / "sweep.yaml").read_text())
    chosen = [f"--{name}={values.get('max') or values['values'][0]}" for name, values in sweep["parameters"].items()]
    command = [word for word in sweep["command"] if not word.startswith("${")]
    assert command[0] == "lightning"
    assert lightning(*command[1:], *chosen, "--trainer.max_steps=4", "--trainer.default_root_dir=run", *QUICK) == 0
    assert sweep["metric"]["name"] in read("run/metrics.csv")[0]


def test_names_stay_text():
    cells = [["a|b", "<i>_x_"], ["[1] 50% & $", r"\input{x} ~^#"]]
    assert [cell.strip() for cell in re.split(r"(?<!\\)\|", markdown_table(cells))[1:3]] == [r"a\|b", r"\<i\>\_x\_"]
    row = r"{}[1] 50\% \& \$ & \textbackslash{}input\{x\} \textasciitilde{}\textasciicircum{}\# \\"
    assert row in latex_table("a_b", cells) and r"\caption{a\_b}" in latex_table("a_b", cells)
