import csv
import io
import re
from collections.abc import Iterable, Sequence
from pathlib import Path

from ssl_mismatch.files import write_text
from ssl_mismatch.messages import require


def as_text(cell: object) -> object:
    """Keep a spreadsheet from running a name as a formula."""
    if isinstance(cell, float):
        return f"{cell:.6g}"
    is_formula = isinstance(cell, str) and re.match(r"\s*[=+@-]|[\t\r]", cell) and not re.fullmatch(r"[+-][\d.]+", cell)
    return f"'{cell}" if is_formula else cell


def check_replaceable(path: Path, columns: Sequence[str]) -> None:
    """An earlier table of this kind may be replaced. The user's other files may not."""
    require(not path.is_dir(), f"{path} is a folder. Give a file name.")
    if path.exists():
        with path.open("rb") as file:
            header = file.readline(1000).strip()
        require(header in (b"", ",".join(columns).encode()), f"{path} holds something else. Choose another --output.")


def write_table(path: Path, columns: Sequence[str], rows: Iterable[Iterable[object]]) -> None:
    text = io.StringIO()
    writer = csv.writer(text)
    writer.writerow(columns)
    writer.writerows(map(as_text, row) for row in rows)
    write_text(path, text.getvalue())
