"""Marks loops for Numba to compile. Numba is imported only when the first of them is called.

A compiled function's annotations are the signature for which it is compiled ahead of time, so they
must say exactly what it is passed: `int`, `float`, `bool`, a NamedTuple of those, or an array.
`Floats` or `NDArray[np.int32]` is a contiguous, writable array of one dimension. Others are written
as `Annotated[Floats, 2]` and `Annotated[Bytes, "read-only"]`. A call with other types works, but
compiles the function again.
"""

from collections.abc import Callable
from functools import cached_property, wraps
from typing import Any, TypeVar, cast

import numpy as np
from numpy.typing import NDArray

Bytes = NDArray[np.uint8]
_Function = TypeVar("_Function", bound=Callable[..., Any])


class CompiledLoop:
    """A function that runs as machine code, with Numba's options for it."""

    def __init__(self, function: Callable[..., Any], **options: bool) -> None:
        self.function, self.options = function, options
        self.name = f"{function.__module__}.{function.__qualname__}"

    @cached_property
    def dispatcher(self) -> Any:
        from trimtab.base.machine_code import jit

        return jit.dispatcher(self)


# These hold the marked functions of every module that has been imported so far.
LOOPS: list[CompiledLoop] = []
HELPERS: list[Callable[..., Any]] = []


def compiled(function: _Function, *, checked: bool = False, threaded: bool = False) -> _Function:
    """Compiles a function on its first call, and caches the machine code on disk.

    The function may call those that are marked `inlined`, but no other compiled function.
    """
    loop = CompiledLoop(function, boundscheck=checked, nogil=threaded)
    LOOPS.append(loop)

    @wraps(function)
    def call(*arguments: Any, **keywords: Any) -> Any:
        return loop.dispatcher(*arguments, **keywords)

    return cast(_Function, call)


def bounds_checked(function: _Function) -> _Function:
    """Compiles with bounds checks, for loops whose indices come from their data."""
    return compiled(function, checked=True)


def threaded(function: _Function) -> _Function:
    """Compiles a long loop to release the GIL, so that it can run beside the main thread."""
    return compiled(function, threaded=True)


def inlined(function: _Function) -> _Function:
    """Marks a helper for inlining in Numba code. It must not allocate: reference counts are off."""
    HELPERS.append(function)
    return function
