import pytest

from tests.support.ranks import close_pools


@pytest.fixture(scope="session", autouse=True)
def _ranks_end_with_the_tests():
    yield
    close_pools()
