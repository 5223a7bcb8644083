"""Two named columns from a CSV file as people save it."""

import csv
import io
import re
from collections.abc import Collection
from pathlib import Path
from typing import NamedTuple

from ssl_mismatch.messages import InputError, require

MAX_BYTES = 1 << 30


class Row(NamedTuple):
    line: int
    first: str
    second: str


def read_text(path: Path, max_bytes: int = MAX_BYTES) -> str:
    require(path.is_file(), f"{path} is not a file.")
    require(path.stat().st_size <= max_bytes, f"{path} is larger than the limit of {max_bytes >> 20} MiB.")
    try:
        text = path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError:
        text = "\0"
    require("\0" not in text, f"{path} is not UTF-8 text. Save it as UTF-8 (in Excel: 'CSV UTF-8').")
    return text


def read_columns(path: Path, first: Collection[str], second: Collection[str]) -> list[Row]:
    """Read the rows below the header that has one of the names in `first` and one in `second`.

    The separator is the one that makes such a header appear. Lines above it, empty rows and repeats of
    the header are passed over.
    """
    text = read_text(path)
    for separator in ",;\t|":
        reader = csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True)
        columns: tuple[int, int] | None = None
        rows = []
        try:
            for cells in reader:
                cells = [cell.strip() for cell in cells]
                if columns is None:
                    columns = _find_columns(path, cells, first, second)
                    if reader.line_num > 100:
                        break
                elif any(cells):
                    left, right = (cells[column] if column < len(cells) else "" for column in columns)
                    if "\n" in left + right:
                        raise csv.Error("a cell runs on over several lines")
                    if not (_plain(left) in first and _plain(right) in second):
                        rows.append(Row(reader.line_num, left, right))
        except csv.Error as error:
            raise InputError(f"{path}, line {reader.line_num}: {error}. Is a quote left open?") from None
        if columns is not None:
            return rows
    raise InputError(f"{path} needs a header row with two columns, such as '{next(iter(first))},{next(iter(second))}'.")


def _plain(name: str) -> str:
    return re.sub(r"[\s_-]", "", name.casefold())


def _find_columns(
    path: Path, cells: list[str], first: Collection[str], second: Collection[str]
) -> tuple[int, int] | None:
    left, right = ([i for i, cell in enumerate(cells) if _plain(cell) in names] for names in (first, second))
    if not (left and right):
        return None
    for found in (left, right):
        rivals = " and ".join(f"'{cells[i]}'" for i in found)
        require(len(found) == 1, f"{path} has the columns {rivals}. Rename or remove the one that is not meant.")
    return left[0], right[0]
