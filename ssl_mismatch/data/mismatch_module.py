"""Experiments on a labeled data set, whose pool is made dirty on purpose."""

from collections.abc import Sequence
from functools import cached_property
from pathlib import Path

import numpy as np

from ssl_mismatch.data.catalog import DATA_SETS, Case
from ssl_mismatch.data.dealing import Roles, match_names, split_positions
from ssl_mismatch.data.decoding import Framing
from ssl_mismatch.data.folders import class_key, in_natural_order, subfolders
from ssl_mismatch.data.hierarchy import (
    Hierarchy,
    first_classes,
    hierarchy_of_folders,
    read_hierarchy,
    restrict,
)
from ssl_mismatch.data.images import ArrayListing, ImageSet, Indices, Listing
from ssl_mismatch.data.module import SplitDataModule, absolute
from ssl_mismatch.data.sources import Source
from ssl_mismatch.data.split import Split
from ssl_mismatch.messages import InputError, listed, require, say, unknown_name


class MismatchDataModule(SplitDataModule):
    """A seeded split into labeled images, a pool, and validation and test images.

    Args:
        dataset: digits, mnist, svhn, cifar10, cifar100, stl10, imagenet100, imagenet200, or custom.
        case: The CCPL paper's case (1 to 4; its way, 1 or 2, on imagenet100). It gives the defaults of
            known, shared, unknown and the counts.
        root: Where the data lies. By default it is downloaded into the user's cache.
        known: The classes that have labels. By default, all that are not unknown.
        shared: The known classes that the pool holds too. By default, all of them.
        unknown: The classes that only the pool holds. By default, none.
        classes: The data's classes in the order by which a case counts them.
        labels_per_class: Labeled images of each known class: one number, or one by class name.
        pool_per_class: Pool images of each shared or unknown class, likewise. Without a case, all that are left.
        validation_per_class: Validation images of each known or unknown class, from the training images left over.
        hierarchy: A YAML or CSV file that puts the classes in groups, or 'folders' for train/GROUP/CLASS.
        image_size: The side in pixels to which images are resized.
        flip: Whether views may mirror an image. By default, all but digits.
        batch_size: Labeled images in a batch, over all devices together.
        unlabeled_ratio: Pool images in a batch for each labeled one.
        seed: Decides the split, the batches and the views. By default, that of seed_everything, or 0.
    """

    def __init__(
        self,
        dataset: str = "custom",
        case: int | None = None,
        root: str | Path | None = None,
        known: Sequence[str | int] | None = None,
        shared: Sequence[str | int] | None = None,
        unknown: Sequence[str | int] | None = None,
        classes: Sequence[str | int] | None = None,
        labels_per_class: int | dict[str | int, int] | None = None,
        pool_per_class: int | dict[str | int, int] | None = None,
        validation_per_class: int = 0,
        hierarchy: str | Path | None = None,
        image_size: int | None = None,
        flip: bool | None = None,
        batch_size: int = 50,
        unlabeled_ratio: float = 1.0,
        seed: int | None = None,
    ) -> None:
        self.dataset = dataset.lower().replace("-", "")
        if self.dataset not in DATA_SETS:
            raise unknown_name("data set", dataset, DATA_SETS)
        self.spec = spec = DATA_SETS[self.dataset]
        super().__init__(batch_size, unlabeled_ratio, seed, spec.flip if flip is None else flip)
        if case is not None:
            cases = f"the cases {listed(list(spec.cases))}" if spec.cases else "no cases: name the classes"
            require(case in spec.cases, f"There is no case {case}. The data set {dataset} has {cases}.")
            pool_per_class = spec.pool_per_class if pool_per_class is None else pool_per_class
        labels_per_class = spec.labels_per_class if labels_per_class is None else labels_per_class
        require(labels_per_class is not None, f"The data set {dataset} needs --data.labels_per_class.")
        require(validation_per_class >= 0, "validation_per_class must be 0 or more.")
        require(image_size is None or 8 <= image_size <= 4096, "image_size must be from 8 to 4096.")
        self.root = None if root is None else absolute(root)
        self.nested = hierarchy == "folders"
        self.keep_settings(
            dataset=self.dataset,
            case=case,
            root=self.root,
            known=known,
            shared=shared,
            unknown=unknown,
            classes=classes,
            labels_per_class=labels_per_class,
            pool_per_class=pool_per_class,
            validation_per_class=validation_per_class,
            hierarchy=hierarchy if hierarchy is None or self.nested else absolute(hierarchy),
            image_size=image_size,
        )
        self.roles = self._assign_roles(None if case is None else spec.cases[case])

    @property
    def class_names(self) -> tuple[str, ...]:
        return self.roles.known

    @cached_property
    def source(self) -> Source:
        return self.spec.open(self.dataset, self.root, self.nested)

    def given_hierarchy(self) -> Hierarchy | None:
        if self.settings["hierarchy"] or self.spec.hierarchy is None:
            return self._users_hierarchy
        # One group teaches nothing, and the paper's known CIFAR-10 classes are all animals.
        return self.spec.hierarchy if len(restrict(self.spec.hierarchy, self.class_names)) > 1 else None

    def build_split(self) -> Split:
        train, test = self.source
        counts = [self.settings[f"{part}_per_class"] for part in ("labels", "pool", "validation")]
        chosen = split_positions(train.class_of, self.roles, counts[0], counts[1], counts[2], self.seed)
        framing = self._framing(train)

        def load(listing: Listing, positions: Indices) -> ImageSet:
            return listing.load(positions, self.roles.labels(listing.class_of[positions]), framing, self.embedder)

        wanted = {class_key(name) for name in (*self._classes, *self.roles.known, *self.roles.unknown)}
        tested = np.flatnonzero([class_key(name) in wanted for name in test.class_of.tolist()])
        labeled, pool, validation = (load(train, positions) for positions in chosen)
        return Split(self.class_names, labeled, pool, validation, load(test, tested), framing)

    def _framing(self, listing: Listing) -> Framing:
        """Images keep the data set's size, and a pretrained network enlarges them itself."""
        size, channels = self.settings["image_size"] or self.spec.image_size, self.spec.channels
        if isinstance(listing, ArrayListing):
            return Framing(size or min(listing.pixels.shape[2:]), channels or listing.pixels.shape[1])
        return Framing(size, channels or 3) if size else self.network_framing or Framing(32)

    @cached_property
    def _users_hierarchy(self) -> Hierarchy | None:
        if self.nested:
            folders = subfolders(self.root) if self.root and self.root.is_dir() else []
            train = [folder for folder in folders if folder.name.lower() == "train"]
            require(bool(train), "hierarchy='folders' needs a root with train/GROUP/CLASS folders.")
            return hierarchy_of_folders(train[0])
        return read_hierarchy(Path(self.settings["hierarchy"])) if self.settings["hierarchy"] else None

    @cached_property
    def _classes(self) -> Sequence[str]:
        """The classes of the experiment, in the order by which a case counts them."""
        spec, wanted = self.spec, self.settings["classes"]
        if spec.subset and wanted is None:
            if self._users_hierarchy is None:
                raise InputError(f"{self.dataset} needs --data.hierarchy, a file of ImageNet's superclasses.")
            wanted = first_classes(self._users_hierarchy, *spec.subset)
        found = spec.paper_order or spec.label_names
        found = found or tuple(in_natural_order(set(self.source.train.class_of.tolist()) - {""}))
        if wanted is not None:
            return match_names(wanted, found, self._users_hierarchy or spec.hierarchy or {})
        total = max((case.total for case in spec.cases.values()), default=len(found))
        if total < len(found):
            say(f"Taking the first {total} of {len(found)} classes by name. Choose others with --data.classes.")
        return found[:total]

    def _assign_roles(self, case: Case | None) -> Roles:
        classes = tuple(self._classes)
        groups = self._users_hierarchy or self.spec.hierarchy or {}
        known, shared, unknown = (
            None if self.settings[role] is None else match_names(self.settings[role], classes, groups)
            for role in ("known", "shared", "unknown")
        )
        if case and known is None:
            require(len(classes) >= case.total, f"This case needs {case.total} classes, not {len(classes)}.")
            known = classes[: case.known]
            shared = classes[case.first_shared : case.known] if shared is None else shared
            unknown = classes[case.known : case.total] if unknown is None else unknown
        elif case:  # a preset's case means nothing for other known classes, and a guess would be silent
            require(
                shared is not None and unknown is not None,
                "With --data.known, also give --data.shared and --data.unknown (either may be []).",
            )
        unknown = unknown or ()
        known = tuple(name for name in classes if name not in unknown) if known is None else known
        return Roles(known, known if shared is None else shared, unknown)
