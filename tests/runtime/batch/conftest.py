from contextlib import closing

import pytest

from tests.support.batch import Batch


@pytest.fixture
def batch(tmp_path):
    with closing(Batch(tmp_path)) as run:
        yield run
