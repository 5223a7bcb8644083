"""Read run folders, and average only those runs whose settings agree."""

import inspect
import json
import math
import statistics
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cache, cached_property
from pathlib import Path
from typing import Any, NamedTuple

import lightning as L
import yaml
from packaging.version import Version

from ssl_mismatch import __version__, methods
from ssl_mismatch.messages import InputError
from ssl_mismatch.methods.base import Method
from ssl_mismatch.training.metrics_file import read_metrics

FLOOR = "Supervised"
# Trainer settings that change how a run is watched or where it runs, and not what it learns.
WATCHING: tuple[str, ...] = ("logger", "log_every", "enable_", "val_check", "checkpoint_interval", "num_sanity")
WATCHING += ("accelerator", "benchmark", "compile")
# The release since which a method gives today's results, if the same arguments meant something else before.
REVISED = {"PoolMatch": "0.4.0"}

Settings = dict[str, Any]


class Experiment(NamedTuple):
    """Everything that decides a run's result."""

    method: str
    own: Settings  # the method's own arguments
    shared: Settings  # recipe, data and trainer, by their flags' names
    seed: int

    @classmethod
    def of(cls, config: Mapping[str, Any], version: str = __version__) -> "Experiment":
        """From a whole config, as a run folder holds it, and the release that started the run."""
        method = config["model"]["class_path"]
        model, recipe = config["model"]["init_args"], _defaults(Method)
        shared = {f"model.{key}": value for key, value in model.items() if key in recipe}
        shared |= {f"data.{key}": value for key, value in config["data"]["init_args"].items()}
        # Without Lightning's own defaults, whose list changes from version to version.
        trainer = {key: value for key, value in config["trainer"].items() if _defaults(L.Trainer).get(key) != value}
        shared |= {f"trainer.{key}": value for key, value in trainer.items() if not key.startswith(WATCHING)}
        own = {key: value for key, value in model.items() if key not in recipe}
        if Version(version) < Version(REVISED.get(method, version)):
            own["version"] = version
        shared["data"] = config["data"]["class_path"]
        return cls(method, own, shared, config["seed_everything"])

    @property
    def variant(self) -> str:
        """The method, with those of its own arguments that are not its defaults."""
        defaults = _defaults(getattr(methods, self.method)) if self.method in methods.__all__ else {}
        changed = {key: value for key, value in self.own.items() if key not in defaults or defaults[key] != value}
        return _qualified(self.method, changed)


@dataclass
class Run:
    folder: Path
    config: str  # the preset or file that it was started from
    experiment: Experiment
    precision: str  # the one used, where the config may say 'auto'
    summary: dict[str, Any] | None  # None until it has finished

    @cached_property
    def metrics(self) -> list[dict[str, str]]:
        return read_metrics(self.folder / "metrics.csv")

    def figure(self, name: str) -> float | None:
        return (self.summary or {}).get(name)


class Estimate(NamedTuple):
    mean: float
    spread: float | None  # the standard deviation over seeds
    margin: float | None  # half of the mean's 95% confidence interval (Student's t)

    @classmethod
    def of(cls, values: Iterable[float | None]) -> "Estimate | None":
        from scipy.special import stdtrit

        known = [value for value in values if value is not None]
        if len(known) < 2:
            return cls(known[0], None, None) if known else None
        spread = statistics.stdev(known)
        return cls(
            statistics.fmean(known), spread, float(stdtrit(len(known) - 1, 0.975)) * spread / math.sqrt(len(known))
        )


@dataclass
class Table:
    """The finished runs that share one protocol, by variant and then by seed."""

    title: str
    shared: Settings
    rows: dict[str, dict[int, Run]]

    @property
    def runs(self) -> list[Run]:
        return [run for seeds in self.rows.values() for run in seeds.values()]

    def estimate(self, variant: str, name: str) -> Estimate | None:
        return Estimate.of(run.figure(name) for run in self.rows.get(variant, {}).values())

    @property
    def accuracy_name(self) -> str:
        tested = any(run.figure("test_accuracy") is not None for run in self.runs)
        return "test_accuracy" if tested else "validation_accuracy"

    def accuracy(self, variant: str) -> Estimate | None:
        return self.estimate(variant, self.accuracy_name)

    def gain(self, variant: str) -> Estimate | None:
        """Accuracy minus the floor's, paired over the seeds that both ran on the same split."""
        floors = self.rows.get(FLOOR, {}) if variant != FLOOR else {}
        pairs = [(run, floors[seed]) for seed, run in self.rows[variant].items() if seed in floors]
        same_split = [pair for pair in pairs if pair[0].figure("split") == pair[1].figure("split")]
        accuracies = [[run.figure(self.accuracy_name) for run in pair] for pair in same_split]
        return Estimate.of(own - floor for own, floor in accuracies if own is not None and floor is not None)

    def ranked(self) -> list[str]:
        """The floor, and then the best first."""
        return sorted(self.rows, key=lambda name: (name != FLOOR, -(self.accuracy(name) or (0,))[0], name))


def find_runs(folder: Path) -> list[Run]:
    """The runs of the command in and below a folder."""
    records = [record for record in sorted(folder.rglob("run.json")) if record.with_name("config.yaml").is_file()]
    return [_read_run(record.parent) for record in records]


def tabulate(runs: Iterable[Run]) -> list[Table]:
    """A table for each config, split further wherever shared settings differ. A repeated run counts once."""
    tables: list[Table] = []
    for run in sorted((run for run in runs if run.summary), key=lambda run: (run.config, run.experiment.seed)):
        shared = run.experiment.shared | {"trainer.precision": run.precision}
        table = next((table for table in tables if (table.title, table.shared) == (run.config, shared)), None)
        if table is None:
            tables.append(table := Table(run.config, shared, {}))
        table.rows.setdefault(run.experiment.variant, {}).setdefault(run.experiment.seed, run)
    titles = []
    for table in tables:
        namesakes = [other.shared for other in tables if other.title == table.title]
        keys = dict.fromkeys(key for shared in namesakes for key in shared)
        differing = [key for key in keys if any(shared.get(key) != table.shared.get(key) for shared in namesakes)]
        titles.append(_qualified(table.title.removesuffix(".yaml"), {key: table.shared.get(key) for key in differing}))
    return [Table(title, table.shared, table.rows) for title, table in zip(titles, tables, strict=True)]


def _read_run(folder: Path) -> Run:
    try:
        record = json.loads((folder / "run.json").read_bytes())
        version = record["starts"][0]["versions"]["ssl-mismatch"]
        experiment = Experiment.of(yaml.safe_load((folder / "config.yaml").read_bytes()), version)
        finished = (folder / "summary.json").is_file()
        summary = json.loads((folder / "summary.json").read_bytes()) if finished else None
        return Run(
            folder, record.get("config") or "config.yaml", experiment, record["starts"][-1]["precision"], summary
        )
    except (ValueError, LookupError, TypeError, AttributeError, yaml.YAMLError) as error:
        raise InputError(f"The run folder {folder} is damaged ({error!r}). Move it away, and try again.") from error


@cache
def _defaults(kind: type) -> Settings:
    parents = [parent for parent in reversed(kind.__mro__) if issubclass(parent, Method | L.Trainer)]
    return {name: p.default for parent in parents for name, p in inspect.signature(parent).parameters.items()}


def _qualified(name: str, settings: Settings) -> str:
    shown = [f"{key}={value if isinstance(value, str) else _short(value)}" for key, value in settings.items()]
    return f"{name} ({', '.join(shown)})" if shown else name


def _short(value: object) -> str:
    return json.dumps(value, ensure_ascii=False).removesuffix(".0")
