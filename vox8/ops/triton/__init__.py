"""The ops as Triton kernels.

On cards that allow it, each kernel starts while the ones before it still run, loads its weights, and only then waits
for them (dependent launch). So before `await_inputs` a kernel may read only what never changes, and write nothing.
"""
