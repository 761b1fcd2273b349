"""Rewrites formulas as CUDA device functions. Integers become int64 and floats double, as in Numba."""

import ast
import math
from functools import cache
from pathlib import Path
from types import CodeType, FunctionType
from typing import Any

import numpy as np

from gpuboost.formulas import intrinsics
from gpuboost.formulas.records import RECORDS

C_TYPES = {"f8": "double", "f4": "float", "i8": "i64", "i4": "int", "i2": "short", "i1": "signed char", "b1": "bool"}
C_TYPES |= {"u8": "u64", "u4": "unsigned", "u2": "unsigned short", "u1": "u8"}
ANNOTATIONS = {
    "float": "double",
    "int": "i64",
    "bool": "bool",
    "None": "void",
    "Hash": "u64",
    "tuple[float, float]": "Pair",
}
ANNOTATIONS |= {name: f"{'' if name == 'Node' else 'const '}{name}&" for name in RECORDS}
ANNOTATIONS |= {f"{name}s": f"{name}*" for name in RECORDS}
CALLS = {"min": "least", "max": "most", "abs": "magnitude", "int": "i64", "np.int64": "i64", "np.uint64": "u64"}
CALLS |= {"np.uint32": "unsigned", "np.float64": "double"} | {f"np.{f}": f for f in ("rint", "floor", "ceil", "sqrt")}
OPERATORS: dict[type, str] = {
    **{ast.Add: "+", ast.Sub: "-", ast.Mult: "*", ast.Div: "/", ast.FloorDiv: "/", ast.Mod: "%"},
    **{ast.LShift: "<<", ast.RShift: ">>", ast.BitAnd: "&", ast.BitOr: "|", ast.BitXor: "^", ast.Invert: "~"},
    **{ast.Eq: "==", ast.NotEq: "!=", ast.Lt: "<", ast.LtE: "<=", ast.Gt: ">", ast.GtE: ">="},
    **{ast.And: "&&", ast.Or: "||", ast.Not: "!", ast.USub: "-"},
}


def c_type(dtype: np.dtype) -> str:
    return C_TYPES[dtype.str[1:]]


def structs() -> str:
    def struct(name: str, dtype: Any) -> str:
        members = " ".join(f"{c_type(dtype[field])} {field};" for field in dtype.names)
        return f"struct {'__align__(16) ' * (dtype.itemsize == 16)}{name} {{ {members} }};\n"

    return "".join(struct(name, dtype) for name, dtype in RECORDS.items())


def literal(value: Any) -> str:
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, np.uint64):
        return f"{value}ULL"
    if isinstance(value, int):
        return f"({value}LL)"
    return f"({value!r})" if math.isfinite(value) else f"from_bits({intrinsics.bits_of(value)}LL)"


@cache
def module_body(path: str) -> list[ast.stmt]:
    return ast.parse(Path(path).read_bytes()).body


def definition(code: CodeType) -> Any:
    return next(node for node in module_body(code.co_filename) if node.lineno == code.co_firstlineno)


def parameter_types(function: Any) -> list[str]:
    """C types, with "Array" for those that take any number type."""
    annotations = [ast.unparse(argument.annotation) for argument in definition(function.__code__).args.args]
    return [annotation if annotation == "Array" else ANNOTATIONS[annotation] for annotation in annotations]


class Translation:
    """One formula's text, and the formulas that it calls. Local names get a trailing underscore, to clash with none."""

    def __init__(self, function: Any) -> None:
        self.function, self.calls = function, {}  # type: ignore[var-annotated]
        node, types = definition(function.__code__), parameter_types(function)
        names = [argument.arg for argument in node.args.args]
        types = [f"T{place}*" if kind == "Array" or kind.endswith("*") else kind for place, kind in enumerate(types)]
        generic = [f"class {kind[:-1]}" for kind in types if kind.endswith("*")]  # which also lets arrays be const
        parameters = [f"{kind} {name}_" for kind, name in zip(types, names, strict=True)]
        head = f"template <{', '.join(generic)}> " * bool(generic) + "__device__ __forceinline__"
        result = ANNOTATIONS[ast.unparse(node.returns)]
        self.text = (
            f"{head} {result} {function.__name__}({', '.join(parameters)}) {self.block(node.body, set(names))}\n"
        )

    def block(self, statements: list[ast.stmt], outer: set[str]) -> str:
        known = set(outer)
        return "{\n" + "".join(self.statement(statement, known) + "\n" for statement in statements) + "}"

    def statement(self, node: ast.stmt, known: set[str]) -> str:
        value = self.value
        match node:
            case ast.Expr(ast.Constant()):
                return ""
            case ast.Expr(call):
                return f"{value(call)};"
            case ast.Assign([ast.Name(name)], source) if name not in known:
                known.add(name)
                return f"auto&& {name}_ = widen({value(source)});"
            case ast.Assign([ast.Tuple([ast.Name(first), ast.Name(second)])], source) if not known & {first, second}:
                known |= {first, second}
                return f"auto [{first}_, {second}_] = {value(source)};"
            case ast.Assign([target], source):
                return f"{self.place(target)} = {value(source)};"
            case ast.AugAssign(target, operator, source):
                return f"{self.place(target)} {OPERATORS[type(operator)]}= {value(source)};"
            case ast.Return(result):
                return f"return {value(result) if result else ''};"
            case ast.If(test, body, otherwise):
                return f"if ({value(test)}) {self.block(body, known)} else {self.block(otherwise, known)}"
            case ast.While(test, body, []):
                return f"while ({value(test)}) {self.block(body, known)}"
            case ast.For(ast.Name(name), ast.Call(ast.Name("range"), [*first, last]), body, []) if len(first) < 2:
                bounds = f"i64 {name}_ = {value(first[0]) if first else 0}, {name}_end = {value(last)}"
                return f"for ({bounds}; {name}_ < {name}_end; {name}_++) {self.block(body, known | {name})}"
            case ast.Break() | ast.Continue():
                return f"{ast.unparse(node)};"
        raise self.refusal(node)

    def place(self, node: ast.expr) -> str:
        match node:
            case ast.Name(name):
                return f"{name}_"
            case ast.Subscript(array, index):
                return f"{self.place(array)}[{self.value(index)}]"
            case ast.Attribute(record, field):
                return f"{self.place(record)}.{field}"
        raise self.refusal(node)

    def value(self, node: ast.expr) -> str:
        value = self.value
        match node:
            case ast.Constant(constant):
                return literal(constant)
            case ast.Attribute(ast.Name("np"), "inf"):
                return literal(math.inf)
            case ast.Name(name):
                is_local = name in self.function.__code__.co_varnames
                return f"{name}_" if is_local else literal(self.function.__globals__[name])
            case ast.Subscript() | ast.Attribute():
                return f"widen({self.place(node)})"
            case ast.BinOp(left, ast.Div(), right):
                return f"(double({value(left)}) / double({value(right)}))"
            case ast.BinOp(left, operator, right) | ast.Compare(left, [operator], [right]):
                return f"({value(left)} {OPERATORS[type(operator)]} {value(right)})"
            case ast.BoolOp(operator, operands):
                return "(" + f" {OPERATORS[type(operator)]} ".join(map(value, operands)) + ")"
            case ast.UnaryOp(operator, operand):
                return f"({OPERATORS[type(operator)]}{value(operand)})"
            case ast.IfExp(test, chosen, otherwise):
                return f"({value(test)} ? {value(chosen)} : {value(otherwise)})"
            case ast.Tuple([first, second]):
                return f"Pair{{double({value(first)}), double({value(second)})}}"
            case ast.Call(callee, arguments, []):
                return f"{self.callee(ast.unparse(callee))}({', '.join(map(value, arguments))})"
        raise self.refusal(node)

    def callee(self, name: str) -> str:
        function = self.function.__globals__.get(name)
        if not isinstance(function, FunctionType):
            return CALLS[name]
        if function.__module__ == intrinsics.__name__:
            return name
        self.calls[function] = None
        return f"formula::{function.__name__}"

    def refusal(self, node: Any) -> SyntaxError:
        return SyntaxError(f"formula {self.function.__name__} has no CUDA form for: {ast.unparse(node)}")


translated = cache(Translation)


def translate(functions: list[Any]) -> str:
    """The formulas, each after those that it calls."""
    texts: dict[Any, str] = {}

    def add(function: Any) -> None:
        if function not in texts:
            for callee in translated(function).calls:
                add(callee)
            texts[function] = translated(function).text

    for function in functions:
        add(function)
    return "".join(texts.values())
