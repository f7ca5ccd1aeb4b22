"""What the site's hooks give MkDocs. The strict build checks the links between the pages."""

import re

import pytest

from docgen import api_pages, outside
from docgen.view import TERMS, View


@pytest.fixture(scope="module")
def package(sections):
    return View(sections).package


def functions(parent):
    for member in parent.members.values():
        yield from [member] if member.is_function else functions(member)


def test_an_operation_shows_its_options_and_inherited_methods(package):
    options = package["BatchNorm.__init__"].parameters
    assert str(options["update"].annotation) == "Literal['inplace', 'return']"
    assert options["allow_copy"].default == "True"
    assert str(package["Activation.backward"].returns) == "OnlyX[A]"
    assert str(package["ScaledDotProductAttention.forward"].parameters["q_lengths"].annotation) == "Integers | None"
    doc = package["BatchNorm"].docstring.value
    assert "`BatchNormSaved`, from `forward`, for `backward`: `mean`, `inv_std`, `reserve`." in doc
    assert "```pycon\n>>> x = " in doc


def test_every_type_of_a_parameter_is_explained(package):
    """A name from the package must have a page or a term. An opaque result of `backward_data` needs neither."""
    standard = "Any ArrayLike Callable Collection Fraction Iterable Literal Mapping None Sequence SupportsIndex"
    known = {*standard.split(), *TERMS, *package.members, "DataGradientsDone", "RNNDataGradientsDone"}
    for function in functions(package):
        for parameter in function.parameters:
            names = re.findall(r"(?<![\w.'])[A-Z_]\w*", str(parameter.annotation))
            assert set(names) <= known, (function.path, parameter.name)


def test_every_class_has_a_page(sections, package):
    assert set(package.classes) <= {name for name, _ in api_pages.pages(sections)}


def test_another_librarys_names_are_not_linked(sections):
    found = api_pages.identifiers(sections)
    assert found["dnn.Graph"] == found["Graph"] == "cudnn_py.Graph"
    assert "cudnn_py.torch.softmax" in found
    assert not {"torch", "torch.softmax", "jax"} & set(found)


@pytest.mark.parametrize(
    ("uri", "written", "on_site"),
    [
        ("guides/jax.md", "../../CHANGELOG.md#unreleased", "../reference/changelog.md#unreleased"),
        ("start/examples.md", "../../examples/quickstart.py", "examples/quickstart.md"),
        ("maintaining/routes.md", "../../cudnn_py/_core/README.md", "core.md"),
        ("reference/changelog.md", "docs/reference/api.md#errors", "api.md#errors"),
        ("reference/changelog.md", "README.md", "../../README.md"),
        ("guides/jax.md", "../../README.md", "../../README.md"),
        ("guides/jax.md", "../reference/api.md", "../reference/api.md"),
        ("guides/jax.md", "https://example.org/a", "https://example.org/a"),
    ],
)
def test_links_follow_the_files_that_the_site_takes_in(uri, written, on_site):
    assert outside.relink(f"[text]({written})", uri, outside.locations()) == f"[text]({on_site})"
