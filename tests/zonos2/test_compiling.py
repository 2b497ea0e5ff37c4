import pytest

from tests.test_kernels import SHARED_MEMORY, run_python


@pytest.mark.parametrize("capability", [86, 90])
def test_the_kernels_compile_at_the_published_widths_and_fit(capability):
    kernels, shared = map(int, run_python("tests.zonos2.compiler", str(capability)).split())
    assert kernels > 10
    assert shared <= SHARED_MEMORY[capability]
