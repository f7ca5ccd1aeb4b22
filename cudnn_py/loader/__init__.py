"""Finding and loading one consistent cuDNN.

cuDNN aborts the process when one of its libraries is missing, and once loaded it cannot be unloaded.
So the files are found and read from disk before any of them is opened. The first call that needs cuDNN does this;
call `load` yourself to learn which cuDNN is in use.
"""

# `search` finds the files, and `release` reads them. What differs between platforms is in `linux` and `windows`:
# names, the file format, and asking the linker.

from cudnn_py.loader.library import Library, load

__all__ = ["Library", "load"]
