import pytest

from tests.distributed.trainings import train_all


@pytest.fixture(scope="session")
def alone(tmp_path_factory):
    """Every case of trainings.py, trained in one process on the CPU."""
    folder = tmp_path_factory.mktemp("alone")
    train_all(folder)
    return folder
