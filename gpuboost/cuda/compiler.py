"""Builds CUDA source from the packaged kernels and the formulas that they use, and launches it with CuPy."""

import importlib
import re
from functools import cache
from importlib import resources
from types import FunctionType
from typing import Any

import numpy as np

from gpuboost.cuda.translate import c_type, literal, parameter_types, structs, translate
from gpuboost.formulas.intrinsics import Formula

OPTIONS = ("--std=c++17", "--fmad=false")  # a fused multiply-add rounds once, where the CPU rounds twice
EACH_BLOCK = 128


@cache
def packaged(name: str) -> str:
    return resources.files("gpuboost.cuda").joinpath(name).read_text()


def assemble(text: str, formulas: list[Formula]) -> str:
    return f"{packaged('prelude.cuh')}{structs()}namespace formula {{\n{translate(formulas)}}}\n{text}"


def file_source(name: str, **defines: Any) -> str:
    """A .cu file under these macros, which may be formulas. Its `module::name` comes from `gpuboost.formulas`."""
    formulas = [value for value in defines.values() if isinstance(value, FunctionType)]

    def resolve(match: re.Match[str]) -> str:
        value = getattr(importlib.import_module(f"gpuboost.formulas.{match[1]}"), match[2])
        if not isinstance(value, FunctionType):
            return str(value) if isinstance(value, int) else literal(value)
        formulas.append(value)
        return f"formula::{value.__name__}"

    def spelled(value: Any) -> str:
        if isinstance(value, FunctionType):
            return f"formula::{value.__name__}"
        return c_type(value) if isinstance(value, np.dtype) else str(int(value))

    text = re.sub(r'#include "(.+)"', lambda match: packaged(match[1]), packaged(name))
    text = re.sub(r"\b([a-z_]+)::(\w+)", resolve, text)
    return assemble(
        "".join(f"#define {key} {spelled(value)}\n" for key, value in defines.items()) + text, list(formulas)
    )


def each_kernel(formula: Formula, dtypes: tuple[np.dtype | None, ...]) -> str:
    """A kernel that runs the formula with a thread an index. `dtypes` are those of the arguments that are arrays."""
    types = [
        f"{c_type(dtype)}*" if kind == "Array" and dtype is not None else kind.rstrip("&")
        for kind, dtype in zip(parameter_types(formula)[1:], dtypes, strict=True)
    ]
    parameters = "".join(f", {kind} a{place}" for place, kind in enumerate(types))
    arguments = "".join(f", a{place}" for place in range(len(types)))
    return f"""KERNEL each_{formula.__name__}(i64 count{parameters}) {{
  i64 i = (i64)blockIdx.x * blockDim.x + threadIdx.x;
  if (i < count) formula::{formula.__name__}(i{arguments});
}}\n"""


def each_source(formula: Formula, dtypes: tuple[np.dtype | None, ...]) -> str:
    return assemble(each_kernel(formula, dtypes), [formula])


class Kernels:
    """The kernels of one source. Python integers are passed as i64, floats as double, and records by value."""

    def __init__(self, source: str) -> None:
        import cupy

        self.module, self.functions = cupy.RawModule(code=source, options=OPTIONS), {}  # type: ignore[var-annotated]

    def launch(self, name: str, grid: int | tuple[int, ...], block: int, *arguments: Any, shared: int = 0) -> None:
        if name not in self.functions:
            self.functions[name] = self.module.get_function(name)
        function, grid = self.functions[name], grid if isinstance(grid, tuple) else (grid,)
        if shared > 1 << 15 and function.max_dynamic_shared_size_bytes < shared:
            function.max_dynamic_shared_size_bytes = shared
        if all(grid):
            given = tuple([np.array(x, ndmin=1) if type(x) is np.void else x for x in arguments])
            function(grid, (block,), given, shared_mem=shared)


def kernels(name: str, **defines: Any) -> Kernels:
    return loaded(current_device(), file_source, name, **defines)


def for_each(formula: Formula, count: int, *arguments: Any) -> None:
    if count:
        dtypes = tuple([x.dtype if getattr(x, "ndim", 0) else None for x in arguments])
        module = loaded(current_device(), each_source, formula, dtypes)
        module.launch(f"each_{formula.__name__}", blocks(count, EACH_BLOCK), EACH_BLOCK, int(count), *arguments)


@cache
def loaded(device: int, source: Any, *arguments: Any, **defines: Any) -> Kernels:
    return Kernels(source(*arguments, **defines))


def current_device() -> int:
    import cupy

    return cupy.cuda.runtime.getDevice()


def blocks(count: int, size: int) -> int:
    return -(-int(count) // size)
