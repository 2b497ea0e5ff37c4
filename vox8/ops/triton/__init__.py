"""The ops as Triton kernels.

With programmatic dependent launch (PDL), a kernel starts while its predecessors still run, loads its weights, and only
then waits for them. So before `pdl_wait` a kernel may read only what never changes, and write nothing.
"""
