"""Where the headers come from: a folder, an install prefix, a wheel or an archive."""

import codecs
import sys
from importlib.util import find_spec
from pathlib import Path

from bindgen import archives
from bindgen.model import Api, GeneratorError, Headers

_MAIN = "cudnn.h"
_IN_SITE = ["nvidia/cudnn/include", "nvidia/cudnn_jit/include"]
_IN_PREFIX = [
    "include",
    "include/*",  # Debian's packages add the architecture, and the Windows installer adds the CUDA version
    "Library/include",
    *(site + folder for site in ("", "lib/python*/*-packages/", "Lib/site-packages/") for folder in _IN_SITE),
]


def installed() -> Path:
    """The include folder of the installed cuDNN. As in cudnn_py's loader, the first full wheel on sys.path wins."""
    for include in (Path(entry, folder) for folder in _IN_SITE for entry in sys.path):
        if (include / _MAIN).is_file():
            return include
    try:
        import cuda.pathfinder as pathfinder  # type: ignore[import-untyped, unused-ignore]
    except ImportError:
        raise GeneratorError("cuda-pathfinder is not installed: install it, or pass --headers or --version") from None
    folder = pathfinder.find_nvidia_header_directory("cudnn")
    if folder is None:
        raise GeneratorError('found no cuDNN headers: pip install ".[cu12]", or pass --headers or --version')
    return Path(folder)


def need_libclang() -> None:
    if find_spec("clang") is None:
        raise GeneratorError('reading headers needs libclang: pip install ".[generate]"')


def read(location: Path) -> Api:
    """The API that the cudnn.h at `location` declares, whichever cuDNN's it is."""
    need_libclang()
    from bindgen.parse import parse

    return parse(find(location))


def find(location: Path) -> Headers:
    """The one set of headers at `location`. Identical copies count as one."""
    if not location.exists():
        raise GeneratorError(f"{location}: no such file or folder")
    if location.name == _MAIN:
        location = location.parent
    folders = _on_disk(location) if location.is_dir() else archives.header_folders(location)
    found = [
        Headers(folder / _MAIN, {name: _plain(folder / name, content) for name, content in files.items()})
        for folder, files in sorted(folders.items())
        if _MAIN in files
    ]
    if not found:
        raise GeneratorError(
            f"{location}: holds no {_MAIN}; give its folder, an install prefix, or a wheel or archive of cuDNN"
        )
    if any(other.files != found[0].files for other in found):
        places = ", ".join(str(headers.main.parent) for headers in found)
        raise GeneratorError(f"{location}: holds different sets of headers, so give the folder of one: {places}")
    return found[0]


def _on_disk(prefix: Path) -> dict[Path, dict[str, bytes]]:
    mains = [*prefix.glob(_MAIN)] or [path for pattern in _IN_PREFIX for path in prefix.glob(f"{pattern}/{_MAIN}")]
    return {
        main.parent: {path.name: path.read_bytes() for path in main.parent.glob(archives.HEADERS) if path.is_file()}
        for main in mains
    }


def _plain(path: Path, content: bytes) -> bytes:
    """A header's text as valid UTF-8, with no byte-order mark, and with Unix line ends."""
    if content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        try:
            content = content.decode("utf-16").encode()
        except UnicodeDecodeError as error:
            raise GeneratorError(f"{path}: {error}") from None
    return content.removeprefix(codecs.BOM_UTF8).replace(b"\r\n", b"\n").decode(errors="replace").encode()
