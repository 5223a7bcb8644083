"""Tables as CSV, Markdown and LaTeX, in which users' names stay text."""

import csv
import io
import re
from collections.abc import Iterable, Sequence
from pathlib import Path

from ssl_mismatch.files import write_text
from ssl_mismatch.messages import require

LATEX = {character: f"\\{character}" for character in "&%$#_{}"} | {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "±": r"$\pm$",
    "\n": " ",
}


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


def markdown_text(text: str) -> str:
    """An underscore within a word and a bracket that starts no link are harmless, and are left readable."""
    return re.sub(r"[\\`*<>|&$~]|\](?=\()|(?<![^\W_])_|_(?![^\W_])", r"\\\g<0>", " ".join(text.split()))


def markdown_table(cells: Sequence[Sequence[str]], escape: bool = True) -> str:
    """The first row is the header. The columns are padded, so that it reads well in a terminal too."""
    header, *rows = [[markdown_text(cell) if escape else cell for cell in row] for row in cells]
    widths = [max(3, *map(len, column)) for column in zip(header, *rows, strict=True)]
    lines = [header, ["-" * width for width in widths], *rows]
    return "\n".join(f"| {' | '.join(map(str.ljust, line, widths))} |" for line in lines)


def latex_table(caption: str, cells: Sequence[Sequence[str]]) -> str:
    """It needs no package."""
    escapes = str.maketrans(LATEX)
    # The braces keep a leading [ or * from becoming an option of the line break before it.
    header, *rows = [f"{{}}{' & '.join(cell.translate(escapes) for cell in row)} \\\\" for row in cells]
    tabular = [rf"\begin{{tabular}}{{l{'r' * (len(cells[0]) - 1)}}}", r"\hline", header, r"\hline", *rows, r"\hline"]
    opening = [r"\begin{table}", r"\centering\small", rf"\caption{{{caption.translate(escapes)}}}"]
    return "\n".join([*opening, *tabular, r"\end{tabular}", r"\end{table}"])
