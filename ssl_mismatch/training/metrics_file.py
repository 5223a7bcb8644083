"""metrics.csv. Lightning's CSVLogger would start the file anew on a resume."""

import csv
import io
import math
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from lightning.pytorch.loggers import Logger
from lightning.pytorch.utilities import rank_zero_only

from ssl_mismatch.files import write_text


def read_metrics(path: Path) -> list[dict[str, str]]:
    """The whole rows. A killed run may have left half of its last one."""
    text = path.read_text(encoding="utf-8") if path.is_file() else ""
    return list(csv.DictReader(io.StringIO(text[: text.rfind("\n") + 1])))


class MetricsFile(Logger):
    def __init__(self, path: Path, resumed_at: int) -> None:
        super().__init__()
        self.path, self.columns = path, ["step"]
        self._drop_rows_after(resumed_at)

    @property
    def name(self) -> str:
        return ""

    @property
    def version(self) -> str:
        return ""

    @property
    def save_dir(self) -> str:
        return str(self.path.parent)

    def log_hyperparams(self, *_: Any, **__: Any) -> None:
        """config.yaml and the checkpoint hold them."""

    @rank_zero_only
    def log_metrics(self, metrics: Mapping[str, float], step: int | None = None) -> None:
        row = {"step": str(step)} | {name: f"{value:.7g}" for name, value in metrics.items() if not math.isnan(value)}
        if row.keys() - set(self.columns):
            self._rewrite([*read_metrics(self.path), row])
        else:
            with self.path.open("a", encoding="utf-8", errors="backslashreplace", newline="") as file:
                csv.DictWriter(file, self.columns, lineterminator="\n").writerow(row)

    @rank_zero_only
    def _drop_rows_after(self, step: int) -> None:
        """The resumed run will write them again, and its own test result."""
        rows = [{name: value for name, value in row.items() if value} for row in read_metrics(self.path)]
        rows = [row for row in rows if int(row["step"]) <= step and not any(n.startswith("test/") for n in row)]
        self._rewrite(rows)

    def _rewrite(self, rows: list[dict[str, str]]) -> None:
        self.columns = list(dict.fromkeys(["step", *(name for row in rows for name in row)]))
        text = io.StringIO()
        writer = csv.DictWriter(text, self.columns, lineterminator="\n")
        writer.writeheader()
        writer.writerows(rows)
        write_text(self.path, text.getvalue())
