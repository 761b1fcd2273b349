"""The formulas' intrinsics in LLVM, and the few more that the CPU kernels use. Addresses are plain integers."""

from collections.abc import Callable
from typing import Any

import numba
from llvmlite import ir
from numba.extending import lower_builtin, type_callable

from gpuboost.formulas import intrinsics
from gpuboost.formulas.records import MAX_MEMBERS

I8, I32, I64, F32, F64 = ir.IntType(8), ir.IntType(32), ir.IntType(64), ir.FloatType(), ir.DoubleType()
PAIR = ir.VectorType(I64, 2)
SUPPLIED: set[Callable[..., Any]] = set()


def supply(function: Callable[..., Any], signature: Any, emit: Callable[..., Any]) -> None:
    """Have Numba turn a call of `function` into what emit(builder, *arguments) writes."""
    SUPPLIED.add(function)
    typers: dict[int, Any] = {1: lambda a: signature, 2: lambda a, b: signature, 3: lambda a, b, c: signature}
    type_callable(function)(lambda context: typers[len(signature.args)])

    @lower_builtin(function, *signature.args)
    def lower(context: Any, builder: Any, _: Any, values: Any) -> Any:
        result = emit(builder, *values)
        return context.get_dummy_value() if signature.return_type == numba.void else result


def load(builder: Any, address: Any, kind: Any) -> Any:
    return builder.load(builder.inttoptr(address, kind.as_pointer()), align=1)


def add_in_place(builder: Any, address: Any, amount: Any) -> None:
    total = builder.add(load(builder, address, amount.type), amount)
    builder.store(total, builder.inttoptr(address, amount.type.as_pointer()), align=8)


def add_word(address: int, amount: int) -> None:
    """Add to the int64 at the address."""


def add_pair(address: int, first: int, second: int) -> None:
    """Add to the two int64 at the address, in one vector instruction."""


def prefetch(address: int) -> None:
    """Start loading a cache line."""


def find_member(address: int, word: int) -> Any:
    """The word's first place among the MAX_MEMBERS int64 at the address, or else MAX_MEMBERS."""


def emit_find_member(builder: Any, address: Any, word: Any) -> Any:
    words = ir.VectorType(I64, MAX_MEMBERS)
    first = builder.insert_element(words(ir.Undefined), word, I32(0))
    repeated = builder.shuffle_vector(first, first, ir.VectorType(I32, MAX_MEMBERS)(None))
    equal = builder.icmp_signed("==", load(builder, address, words), repeated)
    return builder.cttz(builder.bitcast(equal, I64), ir.IntType(1)(0))


def emit_add_pair(builder: Any, address: Any, first: Any, second: Any) -> None:
    pair = builder.insert_element(builder.insert_element(PAIR(ir.Undefined), first, I32(0)), second, I32(1))
    add_in_place(builder, address, pair)


def emit_prefetch(builder: Any, address: Any) -> None:
    kind = ir.FunctionType(ir.VoidType(), [I8.as_pointer(), I32, I32, I32])
    function = builder.module.declare_intrinsic("llvm.prefetch.p0", fnty=kind)
    builder.call(function, [builder.inttoptr(address, I8.as_pointer()), I32(0), I32(3), I32(1)])


i8, f8, void = numba.int64, numba.float64, numba.void
supply(intrinsics.bits_of, i8(f8), lambda b, x: b.bitcast(x, I64))
supply(intrinsics.from_bits, f8(i8), lambda b, x: b.bitcast(x, F64))
supply(
    intrinsics.flag,
    i8(numba.boolean),
    lambda b, x: b.asm(ir.FunctionType(I64, [I64]), "", "=r,0", [b.zext(x, I64)], side_effect=False),
)
supply(intrinsics.byte_at, i8(i8), lambda b, at: b.zext(load(b, at, I8), I64))
supply(intrinsics.int16_at, i8(i8), lambda b, at: b.sext(load(b, at, ir.IntType(16)), I64))
supply(intrinsics.int32_at, i8(i8), lambda b, at: b.sext(load(b, at, I32), I64))
supply(intrinsics.int64_at, i8(i8), lambda b, at: load(b, at, I64))
supply(intrinsics.float32_at, f8(i8), lambda b, at: b.fpext(load(b, at, F32), F64))
supply(intrinsics.float64_at, f8(i8), lambda b, at: load(b, at, F64))
supply(add_word, void(i8, i8), add_in_place)
supply(add_pair, void(i8, i8, i8), emit_add_pair)
supply(find_member, i8(i8, i8), emit_find_member)
supply(prefetch, void(i8), emit_prefetch)
