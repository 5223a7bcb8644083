"""Packaged configs, and reading any config. A file whose name starts with _ is a base for others."""

from pathlib import Path
from typing import Any

import yaml

from ssl_mismatch.messages import InputError, require, unknown_name

FOLDER = Path(__file__).parent
MAX_BYTES = 1 << 20
MAX_VALUES = 100_000
MAX_DEPTH = 20

Config = dict[str, Any]


def preset_names() -> list[str]:
    return sorted(path.name for path in FOLDER.glob("[!_]*.yaml"))


def read_config(name: str, beside: Path = Path(), depth: int = 0) -> Config:
    """Read a file, or else the preset of that name, on top of whatever it `extends`."""
    require(depth < MAX_DEPTH, f"{name} extends itself, or is over {MAX_DEPTH} files deep.")
    candidates = [beside / Path(name).expanduser(), FOLDER / name, FOLDER / f"{name}.yaml"]
    path = next((candidate for candidate in candidates if candidate.is_file()), None)
    if path is None:
        require(Path(name).name == name, f"The config file {name} does not exist.")
        raise unknown_name("config file or preset", name, preset_names())
    config = _parse(path)
    parent = config.pop("extends", None)
    if parent is None:
        return config
    # A local file may extend the preset whose name it has taken.
    return overlay(read_config(str(parent), FOLDER if parent == path.name else path.parent, depth + 1), config)


def overlay(base: Config, top: Config) -> Config:
    """Later settings win. When the method changes, the old one's own arguments are set aside under `methods`."""
    merged = dict(base)
    old, new = (config.get("model", {}).get("class_path") for config in (base, top))
    if old and new and _short(old) != _short(new):
        from ssl_mismatch.checkpoints import arguments_for
        from ssl_mismatch.methods.base import Method

        recipe = arguments_for(Method, base["model"])
        own = {key: value for key, value in base["model"].items() if key not in {*recipe, "class_path"}}
        merged["model"] = recipe
        merged = _merge(merged, {"methods": {_short(old): own}} if own else {})
    old, new = (config.get("data", {}).get("class_path") for config in (base, top))
    if old and new and _short(old) != _short(new):
        merged["data"] = {key: base["data"][key] for key in ("batch_size", "unlabeled_ratio") if key in base["data"]}
    return _merge(merged, top)


def settle(config: Config) -> Config:
    """Give the chosen method its entry of `methods`, under anything said of it in `model`."""
    model = config.get("model", {})
    own = config.get("methods", {}).get(_short(model.get("class_path", "")), {})
    return config | {"model": own | model} if model else config


def _short(class_path: str) -> str:
    return str(class_path).rpartition(".")[2] if str(class_path).startswith("ssl_mismatch.") else str(class_path)


def _merge(base: Config, top: Config) -> Config:
    """Merge section by section. A setting's own value, even a mapping, is replaced whole."""
    merged = base | top
    for section in {"model", "data", "trainer"} & base.keys() & top.keys():
        merged[section] = base[section] | top[section]
    if "methods" in base and "methods" in top:
        own = {name: base["methods"].get(name, {}) | settings for name, settings in top["methods"].items()}
        merged["methods"] = base["methods"] | own
    return merged


def _parse(path: Path) -> Config:
    require(path.stat().st_size <= MAX_BYTES, f"{path} is larger than the limit of 1 MiB for a config.")
    try:
        config = yaml.safe_load(path.read_bytes())
    except (yaml.YAMLError, RecursionError, ValueError) as error:
        raise InputError(f"{path} is not valid YAML: {error}") from None
    require(isinstance(config, dict), f"{path} must hold settings, such as 'extends: digits_case1.yaml'.")
    _check_size(config, path)
    for key in ("model", "data", "trainer", "methods"):
        section = config.pop(key, None)
        section = {"class_path": section} if isinstance(section, str) and key in ("model", "data") else section
        if section is not None:
            require(isinstance(section, dict), f"{path}: '{key}' must hold names with values.")
            nested = section.get("init_args") or {}
            require(isinstance(nested, dict), f"{path}: '{key}.init_args' must hold names with values.")
            config[key] = {name: value for name, value in section.items() if name != "init_args"} | nested
    for name, arguments in config.get("methods", {}).items():
        require(isinstance(arguments, dict), f"{path}: 'methods.{name}' must hold names with values.")
    return config


def _check_size(config: Config, path: Path) -> None:
    """YAML's aliases let a small file stand for an enormous or endless one."""
    level: list[Any] = [config]
    for _ in range(MAX_DEPTH):
        nested = [value for value in level if isinstance(value, dict | list)]
        require(sum(map(len, nested)) <= MAX_VALUES, f"{path} holds over {MAX_VALUES:,} values.")
        level = [item for value in nested for item in (value.values() if isinstance(value, dict) else value)]
    require(not level, f"{path} is nested over {MAX_DEPTH} deep.")
