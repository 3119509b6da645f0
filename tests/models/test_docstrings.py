"""The exported names describe each argument and field, in NumPy style."""

import inspect
import re
from enum import Enum
from functools import cached_property

import pytest

from stillheart import models

EXPORTED = [getattr(models, name) for name in models.__all__]
CLASSES = [item for item in EXPORTED if inspect.isclass(item) and not issubclass(item, Exception | Enum)]
METHODS = [getattr(owner, name) for owner in CLASSES for name in vars(owner) if not name.startswith("_")]
FUNCTIONS = [item for item in EXPORTED + METHODS if inspect.isroutine(item) and not isinstance(item, cached_property)]


def entries(item, section):
    """The names that a section of a docstring describes. Each entry has indented text below it."""
    found = re.search(rf"^{section}\n-+\n((?:.+\n?)*)", inspect.getdoc(item), re.MULTILINE)
    headings = re.findall(r"^(\S.*)\n +\S", found[1], re.MULTILINE) if found else []
    return {name for heading in headings for name in heading.split(", ")}


@pytest.mark.parametrize("function", FUNCTIONS, ids=lambda function: function.__qualname__)
def test_a_function_describes_its_parameters_and_its_result(function):
    assert entries(function, "Parameters") == set(inspect.signature(function).parameters) - {"self"}
    assert entries(function, "Returns")


@pytest.mark.parametrize("owner", CLASSES, ids=lambda owner: owner.__name__)
def test_a_class_describes_what_it_is_made_from(owner):
    assert (entries(owner, "Parameters") or entries(owner, "Attributes")) == set(inspect.signature(owner).parameters)
