"""No test here may download, or read what was downloaded before: the hub is off, and its cache is empty."""

import tempfile
from contextlib import contextmanager

import pytest
from huggingface_hub import constants


@contextmanager
def no_hub():
    with tempfile.TemporaryDirectory() as cache, pytest.MonkeyPatch.context() as patch:
        for name, value in {"HF_HUB_OFFLINE": "1", "HF_HUB_CACHE": cache}.items():
            patch.setenv(name, value)
            patch.setattr(constants, name, value)
        yield


# Hooks, because a fixture would start after those of a wider scope.
@pytest.hookimpl(wrapper=True)
def pytest_runtest_setup():
    with no_hub():
        return (yield)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call():
    with no_hub():
        return (yield)
