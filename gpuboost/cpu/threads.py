"""The threads that run a kernel's tasks.

A round launches dozens of short kernels. OpenMP, and so Numba's `prange`, ends each by waiting for every thread, which
on a busy machine costs a time slice a launch and makes a fit fifty times slower. Here the caller offers each helper a
task and takes back those not yet started, so it never waits for a thread that is not running.
"""

import atexit
import ctypes
import os
import threading
import time
from typing import Any

import numba
import numpy as np
from llvmlite import binding as llvm
from llvmlite import ir
from numba.core.cgutils import get_or_insert_function
from numba.extending import intrinsic

MAX_THREADS: int = numba.config.NUMBA_NUM_THREADS  # type: ignore[attr-defined]
WORD = ir.IntType(64)
TASK = ir.FunctionType(ir.VoidType(), [WORD, WORD])
LINE = 16  # words. The board's first line is the job, and then each helper has its own.
FUNCTION, CALL, SIZE, DONE, STATE, LOCK = 0, 1, 2, 8, 0, 1
IDLE, OFFERED, ASLEEP = 0, 1, 2
PATIENCE = 1 << 20  # looks at the board, a fraction of a millisecond, before a helper sleeps


def on_words(emit: Any, count: int) -> Any:
    """An intrinsic of `count` int64 arguments that emit(builder, *arguments) writes."""

    def typing(context: Any, *types: Any) -> Any:
        words = numba.types.StarArgTuple([numba.int64] * count)
        return numba.int64(words), lambda _, builder, __, given: emit(
            builder, *(builder.extract_value(given[0], i) for i in range(count))
        )

    return intrinsic(typing)


def pointer(builder: Any, address: Any) -> Any:
    return builder.inttoptr(address, WORD.as_pointer())


def emit_call(builder: Any, function: Any, call: Any, task: Any) -> Any:
    builder.call(builder.inttoptr(function, TASK.as_pointer()), [call, task])
    return task


def emit_pause(builder: Any) -> Any:
    """A thread that spins without this slows the one that shares its core. Gives about how many looks it lasts."""
    if not llvm.get_process_triple().startswith("x86"):
        return WORD(1)
    builder.call(get_or_insert_function(builder.module, ir.FunctionType(ir.VoidType(), []), "llvm.x86.sse2.pause"), [])
    return WORD(64)


def python_lock(name: str, *extra: Any) -> Any:
    """Python's own locks work on every platform, and without the GIL."""

    def emit(builder: Any, lock: Any) -> Any:
        kind = ir.FunctionType(ir.VoidType(), [WORD, *(value.type for value in extra)])
        builder.call(get_or_insert_function(builder.module, kind, name), [lock, *extra])
        return lock

    return on_words(emit, 1)


call_task, pause = on_words(emit_call, 3), on_words(emit_pause, 0)
read = on_words(lambda b, at: b.load_atomic(pointer(b, at), "acquire", 8), 1)
swap = on_words(lambda b, at, value: b.atomic_rmw("xchg", pointer(b, at), value, "seq_cst"), 2)
add = on_words(lambda b, at, value: b.atomic_rmw("add", pointer(b, at), value, "seq_cst"), 2)
swap_if = on_words(lambda b, at, old, new: b.extract_value(b.cmpxchg(pointer(b, at), old, new, "seq_cst"), 0), 3)
sleep_on, wake = python_lock("PyThread_acquire_lock", ir.IntType(32)(1)), python_lock("PyThread_release_lock")


@numba.njit("void(int64, int64, int64, int64)", cache=True)
def spread(board: int, function: int, call: int, tasks: int) -> None:
    """Run function(call, task) for each task. With no board, all in this thread."""
    shared = min(tasks, read(board + 8 * SIZE)) if board else 1
    if board:
        swap(board + 8 * FUNCTION, function)
        swap(board + 8 * CALL, call)
        swap(board + 8 * DONE, 1)
    for task in range(1, shared):
        if swap(board + 8 * (task * LINE + STATE), OFFERED) == ASLEEP:
            wake(read(board + 8 * (task * LINE + LOCK)))
    for task in range(tasks):
        if task == 0 or task >= shared:
            call_task(function, call, task)
        elif swap_if(board + 8 * (task * LINE + STATE), OFFERED, IDLE) == OFFERED:
            call_task(function, call, task)
            add(board + 8 * DONE, 1)
    while board and read(board + 8 * DONE) < shared:
        pause()


@numba.njit("void(int64, int64)", cache=True, nogil=True)
def serve(board: int, task: int) -> None:
    state, looks = board + 8 * (task * LINE + STATE), 0
    while True:
        looks += pause()
        if read(state) == OFFERED and swap_if(state, OFFERED, IDLE) == OFFERED:
            call_task(read(board + 8 * FUNCTION), read(board + 8 * CALL), task)
            add(board + 8 * DONE, 1)
            looks = 0
        elif looks > PATIENCE and swap_if(state, IDLE, ASLEEP) == IDLE:
            sleep_on(read(board + 8 * (task * LINE + LOCK)))
            looks = 0


class Team:
    """Helpers start when first needed. One caller at a time has them; others work alone meanwhile."""

    def __init__(self) -> None:
        self.reset()
        atexit.register(self.settle)
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(after_in_child=self.reset)

    def reset(self) -> None:
        self.board, self.turn, self.size = np.zeros(LINE * MAX_THREADS, np.int64), threading.Lock(), 1
        self.address, self.board[SIZE] = self.board.ctypes.data, 1

    def grow(self, size: int) -> None:
        allocate = ctypes.PYFUNCTYPE(ctypes.c_void_p)(("PyThread_allocate_lock", ctypes.pythonapi))
        for task in range(self.size, min(size, MAX_THREADS)):
            lock = self.board[task * LINE + LOCK] = allocate()
            ctypes.pythonapi.PyThread_acquire_lock(ctypes.c_void_p(lock), 0)
            threading.Thread(target=serve, args=(self.address, task), daemon=True, name="gpuboost").start()
            self.board[SIZE] = self.size = task + 1

    def settle(self) -> None:
        """Helpers must be asleep before the interpreter frees their code."""
        deadline = time.monotonic() + 1
        while (self.board[LINE + STATE : self.size * LINE : LINE] != ASLEEP).any() and time.monotonic() < deadline:
            time.sleep(0.001)


TEAM = Team()
