"""How a reproducer says that it has met its fault, or cannot look for it."""

import contextlib


class ProvokedError(Exception):
    """cuDNN has shown the fault."""


class NotRunError(Exception):
    """The reproducer needs something that is not here."""


@contextlib.contextmanager
def known_right(is_known=True):
    """Inside this is a case that the fault spares. If it goes wrong, the reproducer is broken."""
    try:
        yield
    except ProvokedError as error:
        assert not is_known, f"in a case that cuDNN gets right, {error}"
        raise
