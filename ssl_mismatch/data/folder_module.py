"""Users' own images: a few labeled ones and a pool whose truth nobody knows."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from ssl_mismatch.data.dealing import Roles, shuffled
from ssl_mismatch.data.decoding import Framing
from ssl_mismatch.data.folders import in_natural_order, list_labeled, list_unlabeled
from ssl_mismatch.data.hierarchy import Hierarchy, hierarchy_of_folders, read_hierarchy
from ssl_mismatch.data.images import UNKNOWN_SEEN, UNKNOWN_UNSEEN, FileListing, ImageSet
from ssl_mismatch.data.module import SplitDataModule, absolute
from ssl_mismatch.data.split import Split
from ssl_mismatch.messages import InputError, listed, require

DEFAULT_SIZE = 64


class FolderDataModule(SplitDataModule):
    """Images from folders or CSV files. Classes are matched by name across the sets.

    Args:
        labeled: A folder of class folders, or a CSV file with the columns path and label.
        unlabeled: The pool: a folder, flat or nested.
        validation: Laid out like labeled. Images of other classes count as unknown.
        test: Likewise.
        test_share: The share of each class's labeled images to hold out, where no test set is given.
        hierarchy: A YAML or CSV file that puts the classes in groups, or 'folders' for GROUP/CLASS folders.
        image_size: The side in pixels to which images are resized. By default the network's own, or 64.
        flip: Whether views may mirror an image. Turn it off for text and digits.
        batch_size: Labeled images in a batch, over all devices together.
        unlabeled_ratio: Pool images in a batch for each labeled one.
        seed: Decides the batches and the views. By default, that of seed_everything, or 0.
    """

    def __init__(
        self,
        labeled: str | Path | None = None,
        unlabeled: str | Path | None = None,
        validation: str | Path | None = None,
        test: str | Path | None = None,
        test_share: float = 0.0,
        hierarchy: str | Path | None = None,
        image_size: int | None = None,
        flip: bool = True,
        batch_size: int = 32,
        unlabeled_ratio: float = 1.0,
        seed: int | None = None,
    ) -> None:
        super().__init__(batch_size, unlabeled_ratio, seed, flip)
        if labeled is None:
            raise InputError("Give --data.labeled: a folder of class folders, or a CSV file of paths and labels.")
        require(0 <= test_share < 1, f"test_share must be from 0 to below 1, not {test_share}.")
        require(image_size is None or 8 <= image_size <= 4096, "image_size must be from 8 to 4096.")
        nested = hierarchy == "folders"
        given = {"labeled": labeled, "unlabeled": unlabeled, "validation": validation, "test": test}
        self.paths = {part: absolute(path) for part, path in given.items() if path is not None}
        self.keep_settings(
            **self.paths,
            test_share=test_share,
            hierarchy=hierarchy if hierarchy is None or nested else absolute(hierarchy),
            image_size=image_size,
        )
        self.listings = {
            part: list_unlabeled(path) if part == "unlabeled" else list_labeled(path, nested)
            for part, path in self.paths.items()
        }
        names = tuple(in_natural_order(set(self.listings["labeled"].class_of.tolist())))
        require(len(names) >= 2, f"{labeled} has the one class '{names[0]}'. A classifier needs two or more.")
        self.roles = Roles(known=names, shared=(), unknown=())

    @property
    def class_names(self) -> tuple[str, ...]:
        return self.roles.known

    def given_hierarchy(self) -> Hierarchy | None:
        hierarchy = self.settings["hierarchy"]
        if hierarchy == "folders":
            return hierarchy_of_folders(self.paths["labeled"])
        return read_hierarchy(Path(hierarchy)) if hierarchy else None

    def build_split(self) -> Split:
        framing = self.network_framing or Framing(DEFAULT_SIZE)
        framing = replace(framing, size=self.settings["image_size"] or framing.size)
        sets = {part: self._load(part, framing) for part in ("labeled", "validation", "test", "unlabeled")}
        if self.settings["test_share"] and "test" not in self.paths:
            held_out = self._hold_out(sets["labeled"])
            sets["labeled"], sets["test"] = sets["labeled"].where(~held_out), sets["labeled"].where(held_out)
        notes = []
        # An image that training saw cannot judge it. Labels are the scarcer good, then held-out images.
        for part, rival in (
            ("test", "labeled"),
            ("validation", "labeled"),
            ("validation", "test"),
            ("unlabeled", "test"),
            ("unlabeled", "validation"),
        ):
            twins = np.isin(sets[part].digests, sets[rival].digests)
            if twins.any():
                names = listed([sets[part].name(i) for i in np.flatnonzero(twins).tolist()], 5)
                notes.append(f"Left out {twins.sum():,} {part} image(s) that are {rival} images too: {names}")
                sets[part] = sets[part].where(~twins)
        for part in sorted({"validation", "test"} & self.paths.keys()):
            require(
                bool((sets[part].labels >= 0).any()),
                f"{self.paths[part]} has no usable {part} image of the classes {listed(self.class_names)}. "
                + " ".join(notes),
            )
        labeled, validation, test, pool = sets.values()
        return Split(self.class_names, labeled, pool, validation, test, framing, tuple(notes))

    def _load(self, part: str, framing: Framing) -> ImageSet:
        listing = self.listings.get(part) or FileListing([], [])
        labels = self.roles.labels(listing.class_of)
        labels[labels == UNKNOWN_UNSEEN] = UNKNOWN_SEEN  # the pool is taken to hold such images too
        return listing.load(np.arange(len(listing)), labels, framing, self.embedder)

    def _hold_out(self, images: ImageSet) -> np.typing.NDArray[np.bool_]:
        held_out = np.zeros(len(images), bool)
        for label, name in enumerate(self.class_names):
            members = shuffled(np.flatnonzero(images.labels == label), self.seed, name)
            count = min(len(members) - 1, max(1, round(len(members) * self.settings["test_share"])))
            held_out[members[:count]] = True
        return held_out
