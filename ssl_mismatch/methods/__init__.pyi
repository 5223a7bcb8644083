from .ccpl import CCPL as CCPL
from .chmatch import CHMatch as CHMatch
from .fixmatch import FixMatch as FixMatch
from .flexmatch import FlexMatch as FlexMatch
from .openmatch import OpenMatch as OpenMatch
from .supervised import Supervised as Supervised

__all__: list[str]
