"""Patterns that are compiled on first use."""

import pkgutil
import re
from importlib import import_module

import pytest

import acp_adapter
from acp_adapter.patterns import lazy_pattern


def test_a_pattern_is_compiled_only_when_it_is_used():
    assert lazy_pattern("a+", re.IGNORECASE).sub("-", "bAab") == "b-b"
    broken = lazy_pattern("(")
    with pytest.raises(re.error):
        broken.search("")


def test_every_lazy_pattern_compiles():
    modules = [import_module(each.name) for each in pkgutil.walk_packages(acp_adapter.__path__, "acp_adapter.")]
    lazy = [value for module in modules for value in vars(module).values() if type(value) is type(lazy_pattern(""))]
    assert len(lazy) > 20
    assert all(value.pattern for value in lazy)
