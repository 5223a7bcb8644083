"""The named data sets, and the papers' protocols on them."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from ssl_mismatch.data import official
from ssl_mismatch.data.hierarchy import Hierarchy
from ssl_mismatch.data.sources import LAYOUTS, Source, find_source
from ssl_mismatch.files import cache_folder
from ssl_mismatch.messages import InputError, require


@dataclass(frozen=True)
class Case:
    """Positions in the paper's class order: `known` classes come first, then unknown ones up to `total`."""

    first_shared: int
    known: int = 6
    total: int = 10


@dataclass(frozen=True)
class DataSet:
    image_size: int | None = None  # None: as found
    channels: int | None = None
    flip: bool = True
    label_names: tuple[str, ...] = ()  # by the number that the files give them
    paper_order: tuple[str, ...] = ()  # where it differs
    cases: Mapping[int, Case] = field(default_factory=dict)
    labels_per_class: int | None = None  # the paper's counts, used with a case
    pool_per_class: int | None = None
    hierarchy: Hierarchy | None = None
    subset: tuple[int, int] | None = None  # groups and classes per group to take from the user's hierarchy
    read_official: official.Reader | None = None
    torchvision_name: str | None = None

    def open(self, name: str, root: Path | None, nested: bool) -> Source:
        folder = root or cache_folder() / "datasets" / name
        require(root is None or root.exists(), f"The data root {root} does not exist.")
        source = self._find(folder, nested)
        if source is None and self.torchvision_name and (root is None or _is_empty(root)):
            official.download(self.torchvision_name, folder)
            source = self._find(folder, nested)
        if source is None:
            problem = f"{root} holds no {name} data" if root else f"The {name} data cannot be downloaded"
            raise InputError(f"{problem}. Point --data.root at {LAYOUTS}.")
        return source

    def _find(self, folder: Path, nested: bool) -> Source | None:
        source = self.read_official(folder, self.label_names) if self.read_official else None
        return source or (find_source(folder, self.label_names, nested) if folder.exists() else None)


def _is_empty(folder: Path) -> bool:
    return folder.is_dir() and all(path.name == "download.lock" for path in folder.iterdir())


def _groups(**classes: str) -> Hierarchy:
    return {group: names.split() for group, names in classes.items()}


DIGITS = tuple("0123456789")
CCPL_CASES = {1: Case(first_shared=2), 2: Case(3), 3: Case(4), 4: Case(5)}
CIFAR10_GROUPS = _groups(animal="bird cat deer dog frog horse", vehicle="airplane automobile ship truck")
STL10_GROUPS = _groups(animal="bird cat deer dog horse monkey", vehicle="airplane car ship truck")
# The superclasses of Krizhevsky, "Learning Multiple Layers of Features from Tiny Images", 2009.
CIFAR100_GROUPS = _groups(
    aquatic_mammals="beaver dolphin otter seal whale",
    fish="aquarium_fish flatfish ray shark trout",
    flowers="orchid poppy rose sunflower tulip",
    food_containers="bottle bowl can cup plate",
    fruit_and_vegetables="apple mushroom orange pear sweet_pepper",
    household_electrical_devices="clock keyboard lamp telephone television",
    household_furniture="bed chair couch table wardrobe",
    insects="bee beetle butterfly caterpillar cockroach",
    large_carnivores="bear leopard lion tiger wolf",
    large_man_made_outdoor_things="bridge castle house road skyscraper",
    large_natural_outdoor_scenes="cloud forest mountain plain sea",
    large_omnivores_and_herbivores="camel cattle chimpanzee elephant kangaroo",
    medium_mammals="fox porcupine possum raccoon skunk",
    non_insect_invertebrates="crab lobster snail spider worm",
    people="baby boy girl man woman",
    reptiles="crocodile dinosaur lizard snake turtle",
    small_mammals="hamster mouse rabbit shrew squirrel",
    trees="maple_tree oak_tree palm_tree pine_tree willow_tree",
    vehicles_1="bicycle bus motorcycle pickup_truck train",
    vehicles_2="lawn_mower rocket streetcar tank tractor",
)


def _alphabetical(hierarchy: Hierarchy) -> tuple[str, ...]:
    return tuple(sorted(name for names in hierarchy.values() for name in names))


DATA_SETS = {
    "digits": DataSet(
        image_size=24,
        channels=1,
        flip=False,
        label_names=DIGITS,
        cases=CCPL_CASES,
        labels_per_class=10,
        pool_per_class=90,
        read_official=official.read_digits,
    ),
    "mnist": DataSet(
        image_size=28,
        channels=1,
        flip=False,
        label_names=DIGITS,
        cases=CCPL_CASES,
        labels_per_class=10,
        pool_per_class=3332,
        torchvision_name="MNIST",
    ),
    "svhn": DataSet(
        image_size=32,
        flip=False,
        label_names=DIGITS,
        cases=CCPL_CASES,
        labels_per_class=100,
        pool_per_class=3332,
        read_official=official.read_svhn,
        torchvision_name="SVHN",
    ),
    "cifar10": DataSet(
        image_size=32,
        label_names=_alphabetical(CIFAR10_GROUPS),
        paper_order=(*CIFAR10_GROUPS["animal"], *CIFAR10_GROUPS["vehicle"]),
        cases=CCPL_CASES,
        labels_per_class=400,
        pool_per_class=3332,
        hierarchy=CIFAR10_GROUPS,
        read_official=official.read_cifar,
        torchvision_name="CIFAR10",
    ),
    "cifar100": DataSet(
        image_size=32,
        label_names=_alphabetical(CIFAR100_GROUPS),
        hierarchy=CIFAR100_GROUPS,
        read_official=official.read_cifar,
        torchvision_name="CIFAR100",
    ),
    "stl10": DataSet(
        image_size=96,
        label_names=("airplane", "bird", "car", "cat", "deer", "dog", "horse", "monkey", "ship", "truck"),
        hierarchy=STL10_GROUPS,
        read_official=official.read_stl10,
        torchvision_name="STL10",
    ),
    # The paper's 100 + 1,208 images a class exceed ImageNet's 1,300, so the pool takes what is left.
    "imagenet100": DataSet(
        image_size=32,
        cases={1: Case(first_shared=15, known=60, total=100), 2: Case(first_shared=30, known=60, total=100)},
        labels_per_class=100,
    ),
    "imagenet200": DataSet(image_size=224, subset=(20, 10)),
    "custom": DataSet(),
}
