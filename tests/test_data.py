import socket
import urllib.error
from pathlib import Path

import miniatures
import numpy as np
import pytest
import torch
import torchvision
from helpers import toy_data, write_class_folders
from hypothesis import given
from hypothesis import strategies as st

from ssl_mismatch import FolderDataModule, InputError, MismatchDataModule
from ssl_mismatch.data.catalog import DATA_SETS, DIGITS
from ssl_mismatch.data.dealing import Roles, split_positions
from ssl_mismatch.data.hierarchy import read_hierarchy
from ssl_mismatch.data.stream import Cycle

SMALL = {"labels_per_class": 2, "pool_per_class": 3, "validation_per_class": 1}


def classes_in(images):
    return sorted(set(images.listing.class_of[images.positions].tolist()))


@pytest.mark.parametrize(("case", "shared"), [(1, "2345"), (2, "345"), (3, "45"), (4, "5")])
def test_the_papers_cases(case, shared):
    split = MismatchDataModule("digits", case=case, validation_per_class=5).split
    assert split.class_names == tuple("012345")
    assert split.counts(split.labeled) == [10] * 6
    assert classes_in(split.pool) == [*shared, *"6789"]
    assert len(split.pool) == 90 * (len(shared) + 4)
    assert not set(split.test.digests) & {*split.labeled.digests, *split.pool.digests, *split.validation.digests}


def test_cifar10s_known_classes_are_the_animals():
    roles = MismatchDataModule("cifar10", case=4).roles  # nothing is read or downloaded for this
    assert roles == Roles(
        ("bird", "cat", "deer", "dog", "frog", "horse"), ("horse",), ("airplane", "automobile", "ship", "truck")
    )


def test_closed_and_open_sets_and_counts_by_name():
    assert MismatchDataModule("digits").roles == Roles(DIGITS, DIGITS, ())
    assert MismatchDataModule("digits", unknown=[8, 9]).roles == Roles(DIGITS[:8], DIGITS[:8], ("8", "9"))
    assert MismatchDataModule("cifar100", known=["Trees", "bee"], labels_per_class=1).num_classes == 6
    counts = {"labels_per_class": {1: 3, 7: 5}, "pool_per_class": {7: 20, 9: 4}}
    split = MismatchDataModule("digits", known=[1, 7], shared=[7], unknown=[9], **counts).split
    assert (split.counts(split.labeled), split.counts(split.pool), len(split.pool)) == ([3, 5], [0, 20], 24)


@given(st.integers(1, 5), st.none() | st.integers(0, 10), st.integers(0, 5), st.integers(0, 2**32))
def test_splits_are_disjoint_and_have_the_asked_counts(labels, pool, validation, seed):
    class_of, roles = np.array(list("abcd") * 20), Roles(("a", "b"), ("b",), ("c",))
    parts = split_positions(class_of, roles, labels, pool, validation, seed)
    assert len(set(np.concatenate(parts))) == sum(map(len, parts))
    in_pool = [20 - labels - validation, 20 - validation] if pool is None else [pool, pool]
    counts = [[int((class_of[part] == name).sum()) for name in "abcd"] for part in parts]
    assert counts == [[labels, labels, 0, 0], [0, *in_pool, 0], [validation] * 3 + [0]]


def test_the_seed_alone_decides_the_labeled_images(monkeypatch):
    def labeled(case, **arguments):
        return MismatchDataModule("digits", case=case, **arguments).split.labeled.positions.tolist()

    assert labeled(1, seed=3) == labeled(4, seed=3) != labeled(1, seed=4)
    monkeypatch.setenv("PL_GLOBAL_SEED", "3")
    assert labeled(1) == labeled(1, seed=3)


@given(st.integers(1, 9), st.integers(1, 20))
def test_a_cycle_shows_every_image_once_a_pass(size, batch):
    drawn = np.concatenate([Cycle(size, (0,)).take(number * batch, batch) for number in range(size)])
    assert (np.sort(drawn.reshape(batch, size)) == np.arange(size)).all()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"dataset": "cifar1O"}, "Did you mean 'cifar10'"),
        ({"dataset": "cifar10", "known": ["cat", "hors"]}, "no class 'hors'. Did you mean 'horse'"),
        ({"dataset": "digits", "case": 5}, "no case 5"),
        ({"dataset": "digits", "case": 1, "known": [0, 1]}, "also give --data.shared"),
        ({"dataset": "digits", "known": [0, 1], "shared": [2]}, "must be known too"),
        ({"dataset": "digits", "known": [0, 1], "unknown": [1]}, "both known and unknown"),
        ({"dataset": "digits", "known": [0]}, "two known classes"),
        ({"dataset": "digits", "case": 1, "pool_per_class": 500}, "'2' has 118 training images, too few"),
        ({"dataset": "digits", "labels_per_class": {0: 4}}, "no count for the class '1'"),
        ({"dataset": "digits", "labels_per_class": 0}, "1 or more"),
        ({"dataset": "mnist", "root": "nowhere"}, "does not exist"),
        ({"dataset": "imagenet100", "case": 1}, "cannot be downloaded. Point --data.root"),
        ({"dataset": "imagenet200", "labels_per_class": 1}, "needs --data.hierarchy"),
    ],
)
def test_impossible_splits_say_what_to_do(arguments, message):
    with pytest.raises(InputError, match=message):
        _ = MismatchDataModule(**arguments).split


def test_mnist_is_the_same_in_every_layout(tmp_path):
    parts = miniatures.both(10, 28, gray=True)
    miniatures.write_idx(tmp_path / "bare", parts)
    miniatures.write_idx(tmp_path / "torchvision/MNIST/raw", parts, zipped=False)
    miniatures.write_parquet(tmp_path / "parquet/mnist", parts, DIGITS)
    miniatures.write_folders(tmp_path / "folders", parts, DIGITS)
    np.savez("keras.npz", **{f"{axis}_{part}": parts[part][i] for part in parts for i, axis in enumerate("xy")})
    roots = ("bare", "torchvision", "parquet", "folders", "keras.npz")
    splits = [MismatchDataModule("mnist", 1, root, **SMALL).split for root in roots]
    assert len({split.fingerprint() for split in splits}) == 1
    assert all(sorted(split.test.digests) == sorted(splits[0].test.digests) for split in splits)


@pytest.mark.parametrize("dataset", ["cifar10", "cifar100", "svhn", "stl10"])
def test_official_files_give_the_right_pixels_and_names(dataset, tmp_path, monkeypatch):
    spec = DATA_SETS[dataset]
    parts = miniatures.both(len(spec.label_names), spec.image_size)
    if dataset.startswith("cifar"):
        miniatures.write_cifar(tmp_path / "root", parts, spec.label_names, monkeypatch)
    else:
        getattr(miniatures, f"write_{dataset}")(tmp_path / "root", parts)
    split = MismatchDataModule(dataset, root="root", **SMALL).split
    pixels = split.labeled.take(slice(None))
    assert torch.equal(pixels, torch.from_numpy(parts["train"][0][split.labeled.positions]).permute(0, 3, 1, 2))
    assert [split.class_names[i] for i in split.labeled.labels] == [spec.label_names[i] for i in pixels[:, 0, 0, 0]]
    assert len(split.pool) == 3 * len(spec.label_names) + (7 if dataset == "stl10" else 0)


def test_pickles_run_only_with_the_official_checksum(tmp_path):
    miniatures.write_cifar(tmp_path / "fake", miniatures.both(10, 32), DIGITS)
    with pytest.raises(InputError, match="official checksums"):
        _ = MismatchDataModule("cifar10", 1, "fake").split
    np.savez("objects.npz", x_train=np.array([{}]), y_train=[0], x_test=[0], y_test=[0])
    with pytest.raises(InputError, match="allow_pickle"):
        MismatchDataModule(root="objects.npz", labels_per_class=1)


def test_a_truncated_file_is_named_as_damaged(tmp_path):
    miniatures.write_idx(tmp_path / "mnist", miniatures.both(10, 28, gray=True))
    file = tmp_path / "mnist/train-images-idx3-ubyte.gz"
    file.write_bytes(file.read_bytes()[:900])
    with pytest.raises(InputError, match="damaged or incomplete"):
        _ = MismatchDataModule("mnist", 1, "mnist").split


def test_downloads_go_through_torchvision_into_the_cache(tmp_path, monkeypatch):
    def unreachable(*arguments, **options):
        raise urllib.error.URLError("no route")

    monkeypatch.setattr(torchvision.datasets.mnist, "download_and_extract_archive", unreachable)
    with pytest.raises(InputError, match=r"Could not download MNIST.*--data.root"):
        _ = MismatchDataModule("mnist", 1, **SMALL).split
    assert socket.getdefaulttimeout() is None

    def served(url, download_root, filename, md5):
        name = filename.removesuffix(".gz")
        Path(download_root, name).write_bytes((tmp_path / "server" / name).read_bytes())

    miniatures.write_idx(tmp_path / "server", miniatures.both(10, 28, gray=True), zipped=False)
    monkeypatch.setattr(torchvision.datasets.mnist, "download_and_extract_archive", served)
    assert len(MismatchDataModule("mnist", 1, **SMALL).split.labeled) == 12
    assert (tmp_path / "cache/datasets/mnist/MNIST/raw/train-images-idx3-ubyte").is_file()


GROUPS = {"warm": ["red"], "cool": ["green", "blue"]}


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("groups.yaml", "warm: [red, yellow]\ncool:\n  - Green\n  - blue\n"),
        ("groups.YML", "red: warm\ngreen: cool\nblue: cool\n"),
        ("groups.yaml", "cool: [green]\nwarm: red\ncool: [blue]\n"),
        ("groups.csv", "\ufeffMy groups\r\n\r\nGroup; Class\r\nwarm;red\r\n;\r\ncool;green\r\ncool; blue\r\n"),
    ],
)
def test_a_hierarchy_as_people_write_it(name, text, toy):
    Path(name).write_text(text)
    info = toy_data(toy, hierarchy=name).info
    assert (info.hierarchy, info.hierarchy_source) == (GROUPS, "given")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("warm: [red]\ncool: [green]", "no group for 'blue'"),
        ("warm: [red, blue]\ncool: [green, Blue]", "'Blue' twice: under 'warm' and 'cool'"),
        ("warm: [[red]]", "line 1: expected a name"),
        ("warm: [red", "not valid YAML"),
        ("[" * 5000, "not valid YAML"),
    ],
)
def test_a_faulty_hierarchy_is_refused_by_name(text, message, toy):
    Path("groups.yaml").write_text(text)
    with pytest.raises(InputError, match=message):
        _ = toy_data(toy, hierarchy="groups.yaml").info


def test_yaml_class_names_stay_text():
    Path("groups.yaml").write_text("yes: [no, 010, 1.50]")
    assert read_hierarchy(Path("groups.yaml")) == {"yes": ["no", "010", "1.50"]}


def test_a_hierarchy_from_nested_folders():
    for group, names in GROUPS.items():
        for part in ("train", "test"):
            write_class_folders(Path("root", part, group), dict.fromkeys(names, 3))
    expected = {"cool": ["blue", "green"], "warm": ["red"]}
    assert FolderDataModule("root/train", hierarchy="folders").info.hierarchy == expected
    assert MismatchDataModule(root="root", hierarchy="folders", labels_per_class=2).info.hierarchy == expected


def test_a_derived_hierarchy_joins_classes_that_look_alike(toy):
    info = toy_data(toy, known=["red", "yellow", "blue"], shared=[], unknown=["noise"]).info
    assert (list(info.hierarchy.values()), info.hierarchy_source) == ([["red", "yellow"], ["blue"]], "derived")
