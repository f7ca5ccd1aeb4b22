"""Chooses the folder of the disk cache, if any, and makes the keys of its entries."""

from __future__ import annotations

import logging
import os
from collections.abc import Sequence
from pathlib import Path

from cudnn_py import __version__, _checks
from cudnn_py.errors import BadParamError
from cudnn_py.graph.cache.store import Store
from cudnn_py.graph.engines import Filters
from cudnn_py.graph.structure import Structure
from cudnn_py.loader.identity import build_identity

_VARIABLE = "CUDNN_PY_CACHE_DIR"
_DEFAULT_LIMIT = 2**30
# With these, cuDNN offers other engines or builds them otherwise.
_CUDNN_VARIABLES = ("CUDNN_CONV_WSCAP_DBG", "CUDNN_ERRATA_JSON_FILE", "NVIDIA_TF32_OVERRIDE")

_store: Store | None = None
_is_chosen = False
_why_no_default: str | None = None
_logger = logging.getLogger("cudnn_py.cache")


def set_cache_dir(path: str | os.PathLike[str] | None, *, max_bytes: int = _DEFAULT_LIMIT) -> None:
    """Keep the kernels that are compiled from now on in this folder, and look there before compiling.

    None turns the disk cache off. The call overrides `CUDNN_PY_CACHE_DIR` and the default, which is "cudnn_py" in the
    user's cache folder. The folder is created when first needed. One that cannot be used, or that other users can write
    to, costs only speed: the logger "cudnn_py.cache" says why.
    """
    global _store, _is_chosen, _why_no_default
    with _checks.within("set_cache_dir"):
        limit = _checks.integer("max_bytes", max_bytes, 1, 2**63 - 1)
        _store = None if path is None else Store(_folder(path), limit)
    _is_chosen, _why_no_default = True, None


def _folder(path: object) -> Path:
    text = os.fspath(path) if isinstance(path, os.PathLike) else path
    if not isinstance(text, str):
        raise TypeError(f"path must be a string, a path or None, not {type(text).__name__}")
    if not text or "\0" in text:
        raise BadParamError(f"path is {_checks.brief(text)}, but must name a folder; None turns the disk cache off")
    try:
        return Path(os.path.expanduser(text)).absolute()
    except FileNotFoundError:
        raise BadParamError(
            f"path is {_checks.brief(text)}, but the working directory is gone; give an absolute path"
        ) from None


def _default_folder() -> Path:
    """Find our folder in the user's cache folder. Raises `RuntimeError` if the user has none."""
    import platformdirs

    folder = Path(platformdirs.user_cache_dir("cudnn_py", appauthor=False))
    if not folder.is_absolute():  # without a home, older releases of platformdirs leave the "~" in place
        raise RuntimeError(f"{folder} is not an absolute path")
    return folder


def _choose_default() -> None:
    """Use the default folder. Nobody asked for it, so trouble with it is no cause for a warning."""
    global _store, _is_chosen, _why_no_default
    store, reason = None, None
    try:
        store = Store(_default_folder(), _DEFAULT_LIMIT, logging.INFO)
    except (ImportError, KeyError, OSError, RuntimeError) as error:
        reason = f"the user's cache folder cannot be found: {error}"
        _logger.info("cudnn_py's disk cache is off: %s", reason)
    if not _is_chosen:  # another thread may have chosen during the import
        _store, _why_no_default, _is_chosen = store, reason, True


def current() -> Store | None:
    """The store, or None if the disk cache is off."""
    if not _is_chosen:
        if (path := os.environ.get(_VARIABLE)) is None:
            _choose_default()
        else:
            with _checks.within(_VARIABLE):
                set_cache_dir(path or None)
    return _store


def why_unusable() -> str | None:
    """Say why no kernel would be kept on disk. None means that they would be, or that the user turned the cache off."""
    try:
        store = current()
    except BadParamError as error:
        return str(error)
    if store is None:
        return _why_no_default
    reason = store.why_unusable()
    return reason and f"{store.folder} cannot be used: {reason}"


def key(graph: Structure, origin: Sequence[object], driver: tuple[int, int], filters: Filters, autotune: bool) -> str:
    """Make a key of everything that a kernel depends on.

    `graph` is the one that cuDNN is given.
    """
    variables = [os.environ.get(name) for name in _CUDNN_VARIABLES]
    return ascii((__version__, build_identity(), origin, driver, variables, graph.to_json(), filters, autotune))
