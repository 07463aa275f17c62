import pytest

from tests.support.compiling import compile_untraced
from tests.support.ranks import close_pools

compile_untraced()


@pytest.fixture(scope="session", autouse=True)
def _ranks_end_with_the_tests():
    yield
    close_pools()
