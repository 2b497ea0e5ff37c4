"""A pytest plugin that spares Triton's interpreter work that changes no result, which is over half of its time."""

from dataclasses import replace

import triton.language as tl
from triton.runtime import interpreter


def pytest_configure():
    patch_language_once_a_launch()
    cache_numpy_dtypes()
    # Each integer op is else repeated in 64 bits, for an assertion that the interpreter drops unless it is debugging.
    options = interpreter.interpreter_builder.options
    interpreter.interpreter_builder.options = replace(options, sanitize_overflow=options.debug)


def patch_language_once_a_launch():
    """Triton searches its language for builtins to replace whenever a kernel calls a function."""
    launch, patch, patched = interpreter.GridExecutor.__call__, interpreter._patch_lang, set()

    def launch_afresh(*args, **kwargs):
        patched.clear()
        return launch(*args, **kwargs)

    def patch_once(function):
        if function.__module__ in patched:
            return None
        patched.add(function.__module__)
        return patch(function)

    interpreter.GridExecutor.__call__, interpreter._patch_lang = launch_afresh, patch_once


def cache_numpy_dtypes():
    """Triton builds its table of them for each value."""
    look_up, known = interpreter._get_np_dtype, {}

    def cached(dtype):
        if type(dtype) is not tl.dtype:
            return look_up(dtype)
        if dtype.name not in known:
            known[dtype.name] = look_up(dtype)
        return known[dtype.name]

    interpreter._get_np_dtype = cached
