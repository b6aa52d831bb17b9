"""Compiles loops with Numba. Importing this loads Numba, which takes a third of a second."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any, TypeVar, cast

import numpy as np
from numba import njit
from numba.core.caching import FunctionCache
from numba.core.runtime import rtsys
from numba.extending import register_jitable
from numpy.typing import NDArray

Bytes = NDArray[np.uint8]
_Function = TypeVar("_Function", bound=Callable[..., Any])


class _OptionalCache(FunctionCache):  # type: ignore[misc]
    """Caches machine code as Numba does, but treats a full disk or a damaged file as a miss."""

    def load_overload(self, sig: Any, target_context: Any) -> Any:
        try:
            # Numba's own method first imports all that the compiler can translate, which takes
            # longer than the loading. Machine code needs only the runtime that allocates arrays.
            rtsys.initialize(target_context)
            return self._load_overload(sig, target_context)
        except Exception:  # noqa: BLE001 (a damaged pickle can raise anything)
            with suppress(OSError):
                self.flush()
            return None

    def save_overload(self, sig: Any, data: Any) -> None:
        with suppress(Exception):  # saving reads the index too
            super().save_overload(sig, data)


def compiled(function: _Function, *, checked: bool = False, threaded: bool = False) -> _Function:
    """Compiles a function on its first call, and caches the machine code on disk."""
    dispatcher: Any = njit(boundscheck=checked, nogil=threaded)(function)
    # There may be nowhere to keep the machine code, as on a read-only filesystem.
    with suppress(RuntimeError, OSError):
        # This is what `cache=True` does, but Numba has no option for the cache's class.
        dispatcher._cache = _OptionalCache(function)
    return cast(_Function, dispatcher)


def bounds_checked(function: _Function) -> _Function:
    """Compiles with bounds checks, for loops whose indices come from their data."""
    return compiled(function, checked=True)


def threaded(function: _Function) -> _Function:
    """Compiles a long loop to release the GIL, so that it can run beside the main thread."""
    return compiled(function, threaded=True)


def inlined(function: _Function) -> _Function:
    """Marks a helper for inlining in Numba code. It must not allocate: reference counts are off."""
    return cast(_Function, register_jitable(_nrt=False, forceinline=True)(function))
