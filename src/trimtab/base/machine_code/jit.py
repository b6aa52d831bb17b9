"""Compiles and loads loops with Numba. Importing this takes a third of a second."""

import pickle
from collections.abc import Callable
from functools import cache
from typing import Annotated, Any, get_args, get_origin, get_type_hints

import numpy as np
from numba import from_dtype, njit, typeof, types
from numba.core.caching import NullCache
from numba.core.compiler import CompileResult
from numba.core.compiler_lock import global_compiler_lock
from numba.core.registry import cpu_target
from numba.core.runtime import rtsys
from numba.core.serialize import dumps
from numba.extending import register_jitable

from trimtab.base.compiling import HELPERS, CompiledLoop
from trimtab.base.machine_code.files import LoopFiles

# Numba's own cache first imports all that the compiler can translate, which takes longer than the
# loading. Machine code needs only the runtime that allocates arrays.
with global_compiler_lock:
    rtsys.initialize(cpu_target.target_context)


def dispatcher(loop: CompiledLoop) -> Any:
    """Returns Numba's callable for a loop, which loads or compiles code for its arguments."""
    made = njit(**loop.options, no_cfunc_wrapper=True)(loop.function)
    # This is what `cache=True` does, but Numba has no option for the cache's class.
    made._cache = _Cache(LoopFiles(loop))
    return made


def compile_as_annotated(loop: CompiledLoop) -> None:
    """Compiles a loop for the types in its annotations, unless that code is on disk already."""
    loop.dispatcher.compile(annotated_signature(loop))


def annotated_signature(loop: CompiledLoop) -> tuple[Any, ...]:
    hints = get_type_hints(loop.function, include_extras=True)
    return tuple(_numba_type(hints[name]) for name in hints if name != "return")


def _numba_type(hint: Any) -> Any:
    hint, *details = get_args(hint) if get_origin(hint) is Annotated else (hint,)
    if hint in (int, float, bool):
        return typeof(hint())
    if hasattr(hint, "_fields"):
        return typeof(hint(*(field() for field in get_type_hints(hint).values())))
    item = get_args(hint)[-1]  # np.dtype[item], or the item itself, by NumPy's version
    dimensions = next((each for each in details if isinstance(each, int)), 1)
    dtype = from_dtype(np.dtype((get_args(item) or [item])[0]))
    return types.Array(dtype, dimensions, "C", readonly="read-only" in details)


class _Cache(NullCache):  # type: ignore[misc]
    """Connects a dispatcher to a loop's files."""

    def __init__(self, files: LoopFiles) -> None:
        self._files = files

    def load_overload(self, sig: Any, target_context: Any) -> Any:
        if code := self._files.read((sig, target_context.codegen().magic_tuple())):
            return CompileResult._rebuild(target_context, *pickle.loads(code), ())
        for helper in HELPERS:  # Numba is about to compile, and only that needs them
            _register(helper)
        return None

    def save_overload(self, sig: Any, cres: Any) -> None:
        if cres.library.has_dynamic_globals:  # such code holds addresses in this process
            return
        # The last part holds the Python globals of Numba's own routines, such as np.empty. Only
        # code that handles Python objects reads them, and loading them imports most of Numba.
        *parts, _ = cres._reduce()
        self._files.write((sig, cres.codegen.magic_tuple()), dumps(parts))


@cache
def _register(helper: Callable[..., Any]) -> None:
    register_jitable(_nrt=False, forceinline=True, no_cfunc_wrapper=True)(helper)
