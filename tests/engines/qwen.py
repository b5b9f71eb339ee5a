"""Engines that serve Qwen3.8-27B's real template, with no options."""

import pytest

from tests.support.corpus import trl
from tests.support.real_engine import releases, running


def qwen_on(*kinds):
    """A module's `real` fixture: each release of these kinds in turn, started once."""

    @pytest.fixture(scope="module", params=releases(*kinds), ids=str)
    def real(request):
        with running(request.param, trl("qwen3_8")) as engine:
            yield engine

    return real
