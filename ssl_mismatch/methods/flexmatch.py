"""Zhang et al., "FlexMatch: Boosting Semi-Supervised Learning with Curriculum Pseudo Labeling", 2021."""

from ssl_mismatch.callbacks.thresholds import CurriculumThreshold
from ssl_mismatch.data.split import DataInfo
from ssl_mismatch.methods.fixmatch import FixMatch


class FlexMatch(FixMatch):
    """FixMatch with a threshold for each class, which rises from 0 to `threshold` as the class is learned."""

    def prepare(self, info: DataInfo) -> None:
        self.confident.policy = CurriculumThreshold(self.num_classes, info.pool_size, self.threshold)
