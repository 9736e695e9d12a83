"""Compiles a kernel with numba, cached under the constants that it reads.

numba builds a kernel's globals into the machine code, and discards its cache only when the kernel's own file changes.
Ours come from the catalogue, so after a change there, cached code would read the wrong cells with no error.
"""

import pickle
from collections.abc import Callable
from typing import Any

from numba import njit, types
from xxhash import xxh3_64_hexdigest

BUFFER, INT, FLOAT = types.ByteArray(types.uint8, 1, "C"), types.int64, types.float64


def kernel(*argument_types: types.Type) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """Gives the machine code's entry point, which skips numba's type dispatch and takes no keywords.

    A kernel reads its constants as upper-case globals of its own module, and calls only functions in that module.
    """

    def compile_kernel(function: Callable[..., Any]) -> Callable[..., Any]:
        constants = {name: value for name, value in function.__globals__.items() if _is_constant(name, value)}
        # numba names its cache files after the function.
        function.__qualname__ += "_" + xxh3_64_hexdigest(pickle.dumps(sorted(constants.items())))
        return njit(cache=True)(function).compile(argument_types)

    return compile_kernel


def _is_constant(name: str, value: object) -> bool:
    """numba's own types are numbered anew in each process."""
    return name.isupper() and not isinstance(value, types.Type)
