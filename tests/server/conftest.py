import pytest

from conversing import Model


@pytest.fixture(scope="module")
def model():
    with Model() as model:
        yield model
