import pytest

from tests.support.overhead import cut_overhead
from tests.support.ranks import close_pools

cut_overhead()


@pytest.fixture(scope="session", autouse=True)
def _ranks_end_with_the_tests():
    yield
    close_pools()
