"""`compare`: from methods, configs and seeds to `fit` commands, and from their folders to tables."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import count, product
from pathlib import Path
from typing import Any

import torch
import yaml

import ssl_mismatch
from ssl_mismatch.checkpoints import argument_names
from ssl_mismatch.cli.composing import key_of
from ssl_mismatch.cli.training import whole_config
from ssl_mismatch.messages import TrainingError, listed, require, say, unknown_name
from ssl_mismatch.methods.base import Method
from ssl_mismatch.presets import FOLDER
from ssl_mismatch.workflows.publishing import check_output, publish
from ssl_mismatch.workflows.results import FLOOR, Experiment, Run, find_runs
from ssl_mismatch.workflows.scheduling import LOG, Job, plan_slots, run_jobs

METHOD_SETS = {"all": ssl_mismatch.methods.__all__, **yaml.safe_load((FOLDER / "_method_sets.yaml").read_text())}
OWN_FLAGS = {
    "model": "Name the methods with --methods.",
    "seed_everything": "Give the seeds with --seeds.",
    "trainer.default_root_dir": "Give the folder with --output.",
    "ckpt_path": "It resumes its runs by itself.",
}


def compare(
    configs: str | Path | Sequence[str | Path],
    methods: str | Sequence[str] = (),
    seeds: Sequence[int] = (0, 1, 2),
    output: str | Path = "comparison",
    workers: int | None = None,
    flags: Sequence[str] = (),
) -> list[dict[str, Any]]:
    """Train every method on every config and seed, with the floor, and return the rows of results.csv.

    The runs are processes, so a script must call this under `if __name__ == "__main__":`.

    Args:
        configs: Presets or config files. With none, the runs already in `output` are tabulated.
        methods: Names, such as "FixMatch", "CCPL:pri_weight=0" or "all". By default each config's own.
        seeds: Each decides a split, which all methods share.
        output: The folder of the runs and the results.
        workers: Runs at a time. By default one for each GPU, or else for each core.
        flags: Flags of `fit` for every run, such as ["--trainer.max_steps", "500"].
    """
    configs = [str(config) for config in ([configs] if isinstance(configs, str | Path) else configs)]
    methods, flags, output = [methods] if isinstance(methods, str) else methods, list(map(str, flags)), Path(output)
    output = output.expanduser()
    _check_request(configs, methods, seeds, workers, flags)
    check_output(output)
    jobs, on_gpus = _plan(configs, methods, list(dict.fromkeys(seeds)), output, flags)
    require(bool(jobs or find_runs(output)), f"{output} holds no runs. Give --config and --methods to make some.")
    failures: dict[str, str] = {}

    def on_end(job: Job, failure: str | None) -> None:
        if failure:
            failures[job.name] = f"{failure} See {job.folder / LOG}."
        accuracy = None if failure else find_runs(job.folder)[0].figure("test_accuracy")
        say(f"{job.name}: {f'failed. {failure}' if failure else 'done' if accuracy is None else f'{accuracy:.2%}'}")

    try:
        if jobs:
            slots = plan_slots(workers, len(jobs), torch.cuda.device_count() if on_gpus else 0)
            say(f"{len(jobs)} run(s) to train, {len(slots)} at a time, in {output}")
            run_jobs(jobs, slots, "ssl_mismatch.cli:main", on_end)
    except (KeyboardInterrupt, SystemExit):
        say("Stopped. The same command goes on from here.")
        raise
    finally:
        rows = publish(output, failures)
    if failures:
        raise TrainingError(f"{len(failures)} of {len(jobs)} run(s) failed: {listed(list(failures), 5)}.")
    return rows


def _check_request(
    configs: list[str], methods: Sequence[str], seeds: Sequence[int], workers: int | None, flags: list[str]
) -> None:
    require(bool(configs) or not (methods or flags), "Give a preset, such as --config digits_case1.yaml.")
    twice = [name for name, times in Counter(Path(config).name for config in set(configs)).items() if times > 1]
    require(not twice, f"Two configs are named {listed(twice)}. Rename one, as the name is the title of its table.")
    require(bool(seeds) and all(0 <= seed < 2**32 for seed in seeds), "Give seeds from 0 to 2^32 - 1.")
    require(workers is None or workers >= 1, f"workers must be 1 or more, not {workers}.")
    recipe = argument_names(Method)
    for key in map(key_of, flags):
        require(key not in OWN_FLAGS, f"compare takes no --{key}. {OWN_FLAGS.get(key)}")
        name = key.removeprefix("model.")
        require(
            name == key or name in recipe, f"Not every method has '{name}'. Give it as --methods NAME:{name}=VALUE."
        )


def _variants(methods: Sequence[str]) -> Iterator[list[str]]:
    """The flags that choose each method, the floor first."""
    names = [name for entry in methods for name in METHOD_SETS.get(entry, [entry])]
    for entry in dict.fromkeys([FLOOR, *names]):
        method, _, arguments = entry.partition(":")
        if "." not in method and method not in METHOD_SETS["all"]:
            raise unknown_name("method", method, [*METHOD_SETS["all"], *METHOD_SETS])
        settings = re.split(r",\s*(?=\w+=)", arguments) if arguments else []
        for name in (setting.partition("=")[0] for setting in settings):
            shared = name in argument_names(Method)
            require(not shared, f"All methods share '{name}', so that they compare fairly. Give it as --model.{name}.")
        yield ["--model", method, *(f"--model.{setting}" for setting in settings)]
    if not methods:
        yield []


def _plan(
    configs: list[str], methods: Sequence[str], seeds: list[int], output: Path, flags: list[str]
) -> tuple[list[Job], bool]:
    """The runs that are not finished, seed by seed. Every command is parsed first, so a typo costs no training."""
    commands, on_gpus = [], True
    for config, variant in product(configs, _variants(methods)):
        command = ["--config", config, *variant, *flags, "--floor=false"]
        whole = whole_config(command)
        trainer = whole["trainer"]
        alone = trainer["devices"] == 1 and trainer.get("num_nodes", 1) == 1
        require(alone, "compare gives each run one device. Choose the GPUs with CUDA_VISIBLE_DEVICES.")
        on_gpus &= trainer["accelerator"] in ("auto", "gpu", "cuda")
        commands.append((Path(config).name, command, Experiment.of(whole)))

    runs = find_runs(output)
    jobs: list[Job] = []
    for seed, (config, command, experiment) in product(seeds, commands):
        experiment = experiment._replace(seed=seed)
        run = next((run for run in runs if (run.config, run.experiment) == (config, experiment)), None)
        if run is None:
            runs.append(run := Run(_new_folder(output, config, experiment, runs), config, experiment, "", None))
        if run.summary is None and all(job.folder != run.folder for job in jobs):
            name = f"{config.removesuffix('.yaml')} {experiment.variant} seed {seed}"
            tracking = {"WANDB_RUN_GROUP": output.resolve().name, "WANDB_NAME": name}
            steps = experiment.shared["trainer.max_steps"]
            jobs.append(Job(name, [*command, f"--seed_everything={seed}"], run.folder, steps, tracking))
    return jobs, on_gpus


def _new_folder(output: Path, config: str, experiment: Experiment, runs: list[Run]) -> Path:
    variant = re.sub(r"[^\w.=]+", "-", experiment.variant).strip("-")[:120]
    stem, taken = f"{variant}-seed{experiment.seed}", {run.folder for run in runs}
    folders = (output / Path(config).stem / (stem if n == 1 else f"{stem}-{n}") for n in count(1))
    return next(folder for folder in folders if folder not in taken)
