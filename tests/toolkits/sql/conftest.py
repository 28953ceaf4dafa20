import pytest

KINDS = ("sqlite", "postgres", "mariadb")


@pytest.fixture(params=KINDS)
def database(request, new_database):
    """Return an empty database of each kind in turn."""
    return new_database(request.param)
