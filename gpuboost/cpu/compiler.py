"""Compiles formulas and kernels with Numba, and launches them."""

import hashlib
import threading
from functools import cache
from types import FunctionType
from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba._dispatcher import compute_fingerprint
from numba.core import cgutils
from numba.extending import intrinsic, register_jitable

from gpuboost.cpu.intrinsics import SUPPLIED
from gpuboost.cpu.threads import TASK, TEAM, WORD, spread
from gpuboost.formulas.intrinsics import Formula

# Kernels allocate nothing, so they count no references.
OPTIONS: dict[str, Any] = {"error_model": "numpy", "_nrt": False, "no_cfunc_wrapper": True, "no_cpython_wrapper": True}
COMPILING = threading.Lock()


def call_compiled(context: Any, builder: Any, address: Any, types: list[Any], values: list[Any]) -> None:
    """Emit a call of the Numba function at an address. It returns nothing, and cannot raise."""
    function = builder.inttoptr(address, context.call_conv.get_function_type(numba.void, types).as_pointer())
    context.call_conv.call_function(builder, function, numba.void, types, values)


@intrinsic
def dispatch(typing: Any, loop: Any, board: Any, tasks: Any, call: Any) -> Any:
    """Have the `spread` at `loop` run call[0](task, *call[1]), through a C function that unpacks `call`."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        stored = cgutils.alloca_once_value(builder, values[3])
        function = ir.Function(builder.module, TASK, "task")
        function.linkage = "internal"
        inner = ir.IRBuilder(function.append_basic_block())
        kernel, arguments = cgutils.unpack_tuple(inner, inner.load(inner.inttoptr(function.args[0], stored.type)))
        given = [function.args[1], *cgutils.unpack_tuple(inner, arguments)]
        call_compiled(context, inner, kernel, [numba.int64, *call[1]], given)
        inner.ret_void()
        addresses = [builder.ptrtoint(pointer, WORD) for pointer in (function, stored)]
        call_compiled(context, builder, values[0], [numba.int64] * 4, [values[1], *addresses, values[2]])

    return numba.void(loop, board, tasks, call), generate


def launch(loop: int, board: int, tasks: int, kernel: int, *arguments: Any) -> None:
    dispatch(loop, board, tasks, (kernel, arguments))  # type: ignore[call-arg]


def address_of(function: Any) -> int:
    (result,) = function.overloads.values()
    return result.library.get_pointer_to_function(result.fndesc.llvm_func_name)


@cache
def declare(function: Any) -> str:
    """Make a function and those it calls known to Numba, and return a digest of them all."""
    code = function.__code__
    parts = [code.co_code.hex(), repr(code.co_consts), repr(code.co_names)]
    for used in (function.__globals__.get(name) for name in code.co_names):
        if isinstance(used, FunctionType) and used not in SUPPLIED:
            parts.append(declare(used))
        elif isinstance(used, int | float | np.generic):
            parts.append(repr(used))
    register_jitable(forceinline=True, **OPTIONS)(function)
    return hashlib.sha256("".join(parts).encode()).hexdigest()


def cached(function: Any, depends_on: str, **options: Any) -> Any:
    """Numba's cache watches one source file, and mixes up signatures that two processes add at once. So the function
    is renamed after all that its code depends on."""
    copy = FunctionType(function.__code__, function.__globals__, function.__name__)
    copy.__qualname__ = f"{function.__name__}_{hashlib.sha256(depends_on.encode()).hexdigest()[:16]}"
    return numba.njit(cache=True, **options)(copy)


class Kernel:
    """A formula compiled for one set of argument types. Its launcher only has its address, so it is optimised once."""

    def __init__(self, kernel: Formula, arguments: tuple[Any, ...]) -> None:
        types = (numba.int64, *map(numba.typeof, arguments))
        self.body = cached(kernel, f"{declare(kernel)}{types}", **OPTIONS)
        self.body.get_call_template(types, {})
        launcher = cached(launch, f"{launch.__code__.co_code!r}{types}", nogil=True, no_cfunc_wrapper=True)
        # The entry point itself, as the dispatcher would work the types out again on each call.
        self.launcher = launcher.compile((*[numba.int64] * 4, numba.types.StarArgTuple.from_types(types[1:])))
        self.loop, self.address = address_of(spread), address_of(self.body)

    def __call__(self, board: int, tasks: int, arguments: tuple[Any, ...]) -> None:
        self.launcher(self.loop, board, tasks, self.address, arguments)


KERNELS: dict[tuple[Formula, bytes], Kernel] = {}


def compiled(kernel: Formula, arguments: tuple[Any, ...]) -> Kernel:
    key = kernel, compute_fingerprint(arguments)  # how Numba's own dispatcher tells types apart, in C
    if (found := KERNELS.get(key)) is None:
        with COMPILING:
            found = KERNELS[key] = KERNELS.get(key) or Kernel(kernel, arguments)
    return found


def run(kernel: Formula, tasks: int, *arguments: Any) -> None:
    """Call kernel(task, *arguments) for each task, a thread each."""
    function = compiled(kernel, arguments)
    if tasks == 1 or not TEAM.turn.acquire(blocking=False):
        function(0, tasks, arguments)
        return
    try:
        if TEAM.size < tasks:
            TEAM.grow(tasks)
        function(TEAM.address, tasks, arguments)
    finally:
        TEAM.turn.release()
