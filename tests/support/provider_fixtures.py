"""The `provider` fixture: see tests/support/provider.py."""

import pytest

from tests.support.provider import Provider


@pytest.fixture
def provider():
    with Provider() as running:
        yield running
    check_outcome(running)


def check_outcome(running):
    assert not running.script_errors, running.script_errors[0]
    if running.refusals_expected:
        assert running.refusals, "the test expected the provider to refuse a request"
    else:
        assert not running.refusals, f"the provider refused: {running.refusals}"
