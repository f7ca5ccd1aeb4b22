"""NVIDIA cuDNN from pure Python: the right value, or an error that names the cause.

Importing this loads no native cuDNN code and starts no CUDA. The public names are listed in `__init__.pyi`.
"""

import lazy_loader

__version__ = "0.2.0"

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
