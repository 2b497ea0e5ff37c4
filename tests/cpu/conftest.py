import pytest
import torch

from tests.fp8.conftest import tiny  # noqa: F401


@pytest.fixture
def three_threads():
    """Their shares of a tensor do not end on a vector's bounds."""
    before = torch.get_num_threads()
    torch.set_num_threads(3)
    yield
    torch.set_num_threads(before)
