from tests.test_kernels import SHARED_MEMORY, run_python

CAPABILITIES = 86, 90


def test_the_kernels_compile_at_the_published_widths_and_fit():
    printed = run_python("tests.zonos2.compiler", *map(str, CAPABILITIES))
    for capability, line in zip(CAPABILITIES, printed.splitlines(), strict=True):
        kernels, shared = map(int, line.split())
        assert kernels > 10, capability
        assert shared <= SHARED_MEMORY[capability], capability
