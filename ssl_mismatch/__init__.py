"""Semi-supervised image classification when the unlabeled pool is dirty."""

import lazy_loader

__version__ = "0.4.0"

# The public names are in __init__.pyi. They load on first use, so that `--help` need not import PyTorch.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
