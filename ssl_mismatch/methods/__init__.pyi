from .cafa import CAFA as CAFA
from .ccpl import CCPL as CCPL
from .ccssl import CCSSL as CCSSL
from .chmatch import CHMatch as CHMatch
from .comatch import CoMatch as CoMatch
from .ds3l import DS3L as DS3L
from .fixmatch import FixMatch as FixMatch
from .flexmatch import FlexMatch as FlexMatch
from .freematch import FreeMatch as FreeMatch
from .iomatch import IOMatch as IOMatch
from .meanteacher import MeanTeacher as MeanTeacher
from .mixmatch import MixMatch as MixMatch
from .mtcf import MTCF as MTCF
from .openmatch import OpenMatch as OpenMatch
from .osp import OSP as OSP
from .pimodel import PiModel as PiModel
from .poolmatch import PoolMatch as PoolMatch
from .pseudolabel import PseudoLabel as PseudoLabel
from .softmatch import SoftMatch as SoftMatch
from .ssb import SSB as SSB
from .supcon import SupCon as SupCon
from .supervised import Supervised as Supervised
from .t2t import T2T as T2T
from .uasd import UASD as UASD
from .vat import VAT as VAT

__all__: list[str]
