"""Which coarse group each class belongs to."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path

import numpy as np
import yaml
from numpy.typing import NDArray

from ssl_mismatch.data.folders import class_key, in_natural_order, subfolders
from ssl_mismatch.data.tables import read_columns, read_text
from ssl_mismatch.messages import InputError, listed, require

Hierarchy = Mapping[str, Sequence[str]]  # group -> classes

CLASS_COLUMNS = ("class", "classname", "fine", "fineclass", "finelabel", "label", "subclass")
GROUP_COLUMNS = ("group", "coarse", "coarseclass", "coarselabel", "superclass", "parent")
MAX_BYTES = 8 << 20


def read_hierarchy(path: Path) -> Hierarchy:
    """Read YAML (`group: [class, ...]` or `class: group`), or CSV with the columns `class` and `group`."""
    if path.suffix.lower() in (".yaml", ".yml", ".json"):
        return _collect(_yaml_pairs(path), path)
    rows = read_columns(path, CLASS_COLUMNS, GROUP_COLUMNS)
    for line, name, group in rows:
        require(bool(name and group), f"{path}, line {line}: '{name or group}' needs a class and a group.")
    return _collect(((name, group) for _, name, group in rows), path)


def hierarchy_of_folders(root: Path) -> Hierarchy:
    require(root.is_dir(), f"hierarchy='folders' needs group/class folders, but {root} is not a folder.")
    return _collect(((c.name, group.name) for group in subfolders(root) for c in subfolders(group)), root)


def restrict(hierarchy: Hierarchy, class_names: Sequence[str]) -> Hierarchy:
    """Keep these classes, spelled as given. Each must be in the hierarchy."""
    group_of = {class_key(name): group for group, names in hierarchy.items() for name in names}
    missing = [f"'{name}'" for name in class_names if class_key(name) not in group_of]
    require(not missing, f"The hierarchy has no group for {listed(missing)}. Every labeled class needs one.")
    groups: dict[str, list[str]] = {}
    for name in class_names:
        groups.setdefault(group_of[class_key(name)], []).append(name)
    return groups


def derive_hierarchy(class_means: NDArray[np.float32], class_names: Sequence[str]) -> Hierarchy:
    """Join the classes that look alike into about sqrt(classes) groups, by Ward's method."""
    from scipy.cluster.hierarchy import cut_tree, linkage

    count = max(2, round(len(class_names) ** 0.5))
    numbers = cut_tree(linkage(class_means, "ward"), n_clusters=count).ravel()
    groups: dict[str, list[str]] = {}
    for name, number in zip(class_names, numbers, strict=True):
        groups.setdefault(f"group_{number + 1}", []).append(name)
    return groups


def first_classes(hierarchy: Hierarchy, groups: int, per_group: int) -> list[str]:
    """CHMatch's subset: the first classes by name of the first groups that have enough."""
    large = [names for names in hierarchy.values() if len(names) >= per_group]
    require(
        len(large) >= groups,
        f"The subset needs {groups} groups of {per_group} classes or more; the hierarchy has {len(large)}.",
    )
    return [name for names in large[:groups] for name in in_natural_order(names)[:per_group]]


def _collect(pairs: Iterable[tuple[str, str]], source: Path) -> Hierarchy:
    groups: dict[str, list[str]] = {}
    spelling: dict[str, str] = {}
    group_of: dict[str, str] = {}
    for name, group in pairs:
        if class_key(name) in group_of:
            first = group_of[class_key(name)]
            raise InputError(f"{source} names the class '{name}' twice: under '{first}' and '{group}'.")
        group_of[class_key(name)] = group = spelling.setdefault(class_key(group), group)
        groups.setdefault(group, []).append(name)
    require(bool(groups), f"{source} names no class.")
    return groups


def _yaml_pairs(path: Path) -> Iterator[tuple[str, str]]:
    """Walk the nodes, as loading would turn the class `no` into False and drop a repeated key."""
    expected = "Write lines of 'group: [class, class]', or of 'class: group'."
    try:
        root = yaml.compose(read_text(path, MAX_BYTES), Loader=yaml.BaseLoader)
    except (yaml.YAMLError, RecursionError) as error:
        raise InputError(f"{path} is not valid YAML: {error}") from None
    if not isinstance(root, yaml.MappingNode):
        raise InputError(f"{path} is not a hierarchy. {expected}")
    has_lists = any(isinstance(value, yaml.SequenceNode) for _, value in root.value)
    for key, value in root.value:
        members = value.value if isinstance(value, yaml.SequenceNode) else [value]
        for node in (key, *members):
            plain = isinstance(node, yaml.ScalarNode) and bool(node.value)
            require(plain, f"{path}, line {node.start_mark.line + 1}: expected a name. {expected}")
        for member in members:
            yield (member.value, key.value) if has_lists else (key.value, member.value)
