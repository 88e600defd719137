"""The Numba decorator of every compiled loop in `tubelib.pursuit`."""

import logging
from collections.abc import Callable
from contextlib import suppress

import numba
from numba.core import event


class _CompilationNotice(event.Listener):
    """Logs a line when a public kernel is compiled, but not when it is loaded from the cache."""

    def on_start(self, compilation: event.Event) -> None:
        function = compilation.data["dispatcher"].py_func
        if function.__module__.startswith("tubelib.") and not function.__name__.startswith("_"):
            message = "tubelib is compiling %s with Numba. It takes a few seconds, and is cached."
            logging.getLogger(__name__).warning(message, function.__name__)

    def on_end(self, compilation: event.Event) -> None:
        """Log nothing."""


event.register("numba:compile", _CompilationNotice())


def compile_kernel[**P, R](function: Callable[P, R]) -> Callable[P, R]:
    """Compile `function` on first use, and cache the machine code if a directory is writable.

    A function whose name starts with an underscore can be called only from compiled code: it
    gets no Python wrapper, which is slow to compile.
    """
    kernel = numba.njit(  # type: ignore[call-overload]
        function,
        nogil=True,
        fastmath={"reassoc", "contract"},
        error_model="numpy",
        no_cfunc_wrapper=True,
        no_cpython_wrapper=function.__name__.startswith("_"),
    )
    if kernel is not function:  # NUMBA_DISABLE_JIT=1 leaves the function as it is.
        with suppress(RuntimeError):  # Numba found no writable cache directory.
            kernel.enable_caching()
    return kernel
