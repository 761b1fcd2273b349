"""Compiles formulas and kernels with Numba, and runs their tasks on its threads.

All kernels share one parallel loop, which calls them by address. A `prange` in each would triple the compile time.
"""

import hashlib
import threading
from collections.abc import Callable
from contextlib import nullcontext
from functools import cache
from types import FunctionType
from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba.core import cgutils
from numba.extending import intrinsic, register_jitable

from gpuboost.cpu.intrinsics import SUPPLIED
from gpuboost.formulas.intrinsics import Formula, plug, slot

OPTIONS: dict[str, Any] = {"error_model": "numpy", "_nrt": False}  # kernels allocate nothing, so count no references
WORD = ir.IntType(64)
TASK = ir.FunctionType(ir.VoidType(), [WORD, WORD])
MAX_THREADS: int = numba.get_num_threads()  # also starts the threads, which cached kernels expect
ONE_AT_A_TIME = threading.Lock() if numba.threading_layer() == "workqueue" else nullcontext()  # it aborts otherwise


@intrinsic
def task_address(typing: Any, body: Any, arguments: Any) -> Any:
    """The addresses of a C function (arguments, task) that runs `body`, and of its arguments."""
    signature = body.get_call_type(typing, (numba.int64, arguments), {})

    def generate(context: Any, builder: Any, outer: Any, values: Any) -> Any:
        compiled = body.dispatcher.get_compile_result(signature)
        context.add_linking_libs([compiled.library])
        stored = cgutils.alloca_once_value(builder, values[1])
        function = ir.Function(builder.module, TASK, "task")
        function.linkage = "internal"
        inner = ir.IRBuilder(function.append_basic_block())
        loaded = inner.load(inner.inttoptr(function.args[0], stored.type))
        context.call_internal_no_propagate(inner, compiled.fndesc, signature, [function.args[1], loaded])
        inner.ret_void()
        return context.make_tuple(builder, outer.return_type, [builder.ptrtoint(x, WORD) for x in (function, stored)])

    return numba.types.UniTuple(numba.int64, 2)(body, arguments), generate


@intrinsic
def call_address(typing: Any, function: Any, arguments: Any, task: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        builder.call(builder.inttoptr(values[0], TASK.as_pointer()), values[1:])

    return numba.void(numba.int64, numba.int64, numba.int64), generate


@numba.njit("void(int64, int64, int64)", parallel=True, cache=True)
def spread(function: int, arguments: int, tasks: int) -> None:
    for task in numba.prange(tasks):
        call_address(function, arguments, task)


def unpack(task: int, arguments: tuple[Any, ...]) -> None:
    slot(task, *arguments)


def launch(tasks: int, arguments: tuple[Any, ...]) -> None:
    function, stored = task_address(slot, arguments)
    if tasks == 1:
        call_address(function, stored, 0)
    else:
        spread(function, stored, tasks)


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


@cache
def compiled(kernel: Formula, types: tuple[Any, ...]) -> Callable[..., None]:
    declare(kernel)
    body = numba.njit(no_cpython_wrapper=True, no_cfunc_wrapper=True, **OPTIONS)(plug(unpack, kernel))
    launcher = FunctionType(launch.__code__, {**globals(), "slot": body})
    # Numba's cache watches one source file, and mixes up signatures that two processes add at once. So the name
    # carries everything that the code depends on.
    digest = hashlib.sha256(f"{declare(kernel)}{types}".encode()).hexdigest()[:16]
    launcher.__qualname__ = body.py_func.__qualname__ = f"{kernel.__name__}_{digest}"
    return numba.njit(cache=True, nogil=True, no_cfunc_wrapper=True)(launcher)


def run(kernel: Formula, tasks: int, *arguments: Any) -> None:
    """Call kernel(task, *arguments) for each task, a thread each."""
    types = tuple([(x.dtype, x.flags.num & 0x401) if type(x) is np.ndarray else type(x) for x in arguments])
    function = compiled(kernel, types)  # the flags are "contiguous" and "writeable"
    if tasks == 1:
        function(1, arguments)
        return
    with ONE_AT_A_TIME:
        if tasks == MAX_THREADS:
            function(tasks, arguments)
            return
        before = numba.get_num_threads()
        numba.set_num_threads(min(tasks, MAX_THREADS))
        try:
            function(tasks, arguments)
        finally:
            numba.set_num_threads(before)
