import pytest


@pytest.fixture(scope="session")
def sections():
    from docgen import surface  # here, since the other pages' tests run without griffe

    return surface.sections()
