"""List users' images: a pool folder, class folders, or a CSV file of paths and labels."""

import os
import re
import unicodedata
from collections.abc import Iterable
from pathlib import Path

from ssl_mismatch.data.cache import File
from ssl_mismatch.data.images import FileListing
from ssl_mismatch.data.tables import read_columns
from ssl_mismatch.messages import InputError, require, say

MAX_DEPTH = 64
SYSTEM_NAMES = {"thumbs.db", "desktop.ini", "__macosx", "@eadir", "$recycle.bin", "system volume information"}
PATH_COLUMNS = ("path", "file", "filename", "filepath", "image", "imagepath", "imagename", "imagefile", "img")
LABEL_COLUMNS = ("label", "labels", "class", "classname", "category", "target")


def class_key(name: str) -> str:
    """Class names match whatever their letter case, Unicode form or final period."""
    return re.sub(r"(?<=\w)\.$", "", unicodedata.normalize("NFKC", name).strip().casefold())


def in_natural_order(names: Iterable[str]) -> list[str]:
    """Sort '2' before '10', and 'a' before 'B'."""

    def key(name: str) -> tuple[str, str]:
        return re.sub(r"\d+", lambda digits: digits[0].zfill(20), class_key(name)), name

    return sorted(names, key=key)


def _visible(folder: Path) -> list[os.DirEntry[str]]:
    with os.scandir(folder) as entries:
        kept = [e for e in entries if not e.name.startswith(".") and e.name.lower() not in SYSTEM_NAMES]
    return sorted(kept, key=lambda entry: entry.name)


def subfolders(folder: Path) -> list[Path]:
    return [folder / entry.name for entry in _visible(folder) if os.path.isdir(entry)]


def find_files(folder: Path) -> list[Path]:
    """Every file below the folder, hidden and system files aside. A linked folder is entered once."""
    files: list[Path] = []
    entered: set[Path] = set()

    def enter(current: Path, depth: int) -> None:
        require(depth <= MAX_DEPTH, f"{folder} has folders nested more than {MAX_DEPTH} deep.")
        if (real := current.resolve()) in entered:
            return
        entered.add(real)
        for entry in _visible(current):
            if os.path.isdir(entry) and os.access(entry, os.R_OK):
                enter(current / entry.name, depth + 1)
            elif os.path.isfile(entry) or os.path.isdir(entry) or not os.path.exists(entry):  # never a pipe
                files.append(current / entry.name)  # a locked folder or broken link is reported as unreadable

    enter(folder, 0)
    return files


def list_unlabeled(path: Path) -> FileListing:
    require(path.exists(), f"{path} does not exist.")
    paths = find_files(path) if path.is_dir() else [path]
    return FileListing([File(file) for file in paths], [""] * len(paths))


def list_labeled(path: Path, nested: bool = False) -> FileListing:
    """List `path/class/**` (`path/group/class/**` if `nested`), or the rows of a CSV file."""
    require(path.exists(), f"{path} does not exist.")
    pairs = _class_folders(path, nested) if path.is_dir() else _csv_rows(path)
    spelling: dict[str, str] = {}
    for name in sorted({unicodedata.normalize("NFC", name).strip() for _, name in pairs}):
        if (first := spelling.setdefault(class_key(name), name)) != name:
            # Two folders are made on purpose, where two spellings in a table are a slip.
            require(path.is_file(), f"{path} has the folders '{first}' and '{name}'. Merge them, or rename one.")
            say(f"Reading the label '{name}' of {path} as '{first}'.")
    pairs.sort(key=lambda pair: (class_key(pair[1]), pair[0].parts))
    return FileListing([File(file) for file, _ in pairs], [spelling[class_key(name)] for _, name in pairs])


def _class_folders(root: Path, nested: bool) -> list[tuple[Path, str]]:
    parents = subfolders(root) if nested else [root]
    pairs = []
    for parent in parents:
        for folder in subfolders(parent):
            files = find_files(folder)
            if not files:
                say(f"Ignoring the empty class folder {folder}.")
            pairs += [(file, folder.name) for file in files]
    layout = "group/class/image.jpg" if nested else "class/image.jpg"
    require(bool(pairs), f"{root} has no class folders with files in them. Lay it out as {root / layout}.")
    if loose := [entry.path for parent in parents for entry in _visible(parent) if os.path.isfile(entry)]:
        say(f"Ignoring {len(loose):,} file(s) outside the class folders, such as {loose[0]}.")
    return pairs


def _csv_rows(table: Path) -> list[tuple[Path, str]]:
    label_of: dict[Path, str] = {}
    unlabeled_lines = []
    for line, name, label in read_columns(table, PATH_COLUMNS, LABEL_COLUMNS):
        if not label:
            unlabeled_lines.append(line)
            continue
        require(bool(name), f"{table}, line {line}: the label '{label}' has no path.")
        file = table.parent / name.replace("\\", "/")
        label = re.sub(r"^(\d+)\.0$", r"\1", label)  # spreadsheets write the class 3 as 3.0
        if class_key(label_of.setdefault(file, label)) != class_key(label):
            raise InputError(f"{table}, line {line}: {name} is labeled both '{label_of[file]}' and '{label}'.")
    require(bool(label_of), f"{table} has no row with a path and a label.")
    require(
        any(os.path.isfile(file) for file in label_of),
        f"No image of {table} exists, for example {next(iter(label_of))}. "
        "Paths are absolute, or relative to the CSV file's folder.",
    )
    if unlabeled_lines:
        say(f"Ignoring {len(unlabeled_lines):,} row(s) of {table} without a label, first line {unlabeled_lines[0]}.")
    return list(label_of.items())
