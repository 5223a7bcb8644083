from .callbacks.prototype_queue import PrototypeQueueCallback as PrototypeQueueCallback
from .callbacks.thresholds import AdaptiveThresholdCallback as AdaptiveThresholdCallback
from .callbacks.thresholds import CurriculumThreshold as CurriculumThreshold
from .callbacks.thresholds import FixedThreshold as FixedThreshold
from .callbacks.thresholds import PercentileThreshold as PercentileThreshold
from .callbacks.thresholds import ThresholdPolicy as ThresholdPolicy
from .data.folder_module import FolderDataModule as FolderDataModule
from .data.mismatch_module import MismatchDataModule as MismatchDataModule
from .messages import InputError as InputError
from .messages import TrainingError as TrainingError
from .methods import CCPL as CCPL
from .methods import CHMatch as CHMatch
from .methods import FixMatch as FixMatch
from .methods import FlexMatch as FlexMatch
from .methods import OpenMatch as OpenMatch
from .methods import Supervised as Supervised
from .methods.base import Batch as Batch
from .methods.base import Method as Method
from .training.trainer import make_trainer as make_trainer
from .workflows.auditing import audit as audit
from .workflows.exporting import export as export
from .workflows.prediction import predict as predict

__version__: str
