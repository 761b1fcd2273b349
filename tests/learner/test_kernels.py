"""Every kernel builds for the oldest and the newest card that we support. NVRTC needs no GPU for that."""

import ast
import importlib
from importlib import resources

import numpy as np
import pytest

from gpuboost.cuda import compiler
from gpuboost.cuda.translate import parameter_types
from gpuboost.formulas import gain, losses, outputs
from gpuboost.formulas.intrinsics import plug

nvrtc = pytest.importorskip("cuda.bindings.nvrtc", reason="needs NVRTC, from the kernels extra")
u1, u4, u8, i4, i8, f4, f8 = map(np.dtype, ["u1", "u4", "u8", "i4", "i8", "f4", "f8"])
ON = dict.fromkeys(["CATEGORIES", "SUBSETS", "SPARSE"], True)
OFF = dict.fromkeys(ON, False)
VARIANTS = {
    "exact.cu": [dict(VALUE=f4, BOUNDED=False), dict(VALUE=f8, BOUNDED=True)],
    "gradients.cu": [
        dict(GRADIENT=losses.logistic_gradient, SOFTMAX=False, LABEL=u1, PLACE=u1, WEIGHTED=False, DRAWN=False),
        dict(GRADIENT=losses.softmax_gradient, SOFTMAX=True, LABEL=i4, PLACE=u4, WEIGHTED=True, DRAWN=True),
    ],
    "heaps.cu": [
        dict(VALUE=f4, WORD=u4, COLUMN_BITS=12, DEPTH=12, THREADS=512, AT_ONCE=1, BUFFER_BYTES=49152),
        dict(VALUE=f8, WORD=u8, COLUMN_BITS=28, DEPTH=2, THREADS=512, AT_ONCE=1365, BUFFER_BYTES=65536),
    ],
    "histograms.cu": [dict(THREADS=1024, RESIDENT=1, LANES=lanes, TEAM=4) for lanes in (32, 64)],
    "prediction.cu": [
        dict(
            VALUE=f4,
            WORD=u4,
            COLUMN_BITS=12,
            ENTRY=f4,
            STAGED=True,
            BY_ROW=True,
            ROWS=64,
            SLICES=8,
            UNEVEN=False,
            RESIDENT=2,
            **OFF,
        ),
        dict(
            VALUE=f8,
            WORD=u8,
            COLUMN_BITS=28,
            ENTRY=f8,
            STAGED=False,
            BY_ROW=False,
            ROWS=256,
            SLICES=1,
            UNEVEN=True,
            RESIDENT=2,
            **ON,
        ),
    ],
    "ranking.cu": [dict(TEAM=4)],
    "strings.cu": [dict(OFFSET=i4)],
    "routing.cu": [
        dict(THREADS=512, ROWS=16, RESIDENT=2, PLACE=u1, PLAIN=True),
        dict(THREADS=512, ROWS=4, RESIDENT=2, PLACE=u4, PLAIN=False),
    ],
    "splits.cu": [
        dict(RESIDENT=4, SCORE=gain.plain_score, SUBSETS=False, RESTRICTED=False, SHORTS=0),
        dict(RESIDENT=4, SCORE=gain.bounded_score, SUBSETS=True, RESTRICTED=True, SHORTS=12),
    ],
}
FILES = sorted(file.name for file in resources.files("gpuboost.cuda").iterdir() if file.name.endswith(".cu"))


def build(source, architecture):
    _, program = nvrtc.nvrtcCreateProgram(source.encode(), b"kernels.cu", 0, [], [])
    options = [option.encode() for option in (*compiler.OPTIONS, f"--gpu-architecture={architecture}")]
    (status,) = nvrtc.nvrtcCompileProgram(program, len(options), options)
    log = b" " * nvrtc.nvrtcGetProgramLogSize(program)[1]
    nvrtc.nvrtcGetProgramLog(program, log)
    assert status == nvrtc.nvrtcResult.NVRTC_SUCCESS, log.decode()
    assert nvrtc.nvrtcGetCUBINSize(program)[1] > 0


def indexed_formulas():
    """Those that `for_each` could run: they take an index first and return nothing."""
    found = [plug(outputs.row_loss, loss) for loss, _ in losses.MEAN_METRICS.values()]
    found += [plug(outputs.apply_link, objective.link) for objective in losses.OBJECTIVES.values()]
    for file in resources.files("gpuboost.formulas").iterdir():
        if file.name.endswith(".py") and file.name != "intrinsics.py":
            module = importlib.import_module(f"gpuboost.formulas.{file.name[:-3]}")
            for node in ast.parse(file.read_text()).body:
                if isinstance(node, ast.FunctionDef) and ast.unparse(node.returns) == "None":
                    function = getattr(module, node.name)
                    if "slot" not in function.__code__.co_names and parameter_types(function)[0] == "i64":
                        found.append(function)
    return list(dict.fromkeys(found))


@pytest.mark.parametrize("architecture", ["sm_75", "sm_90"])
@pytest.mark.parametrize("name", FILES)
def test_packaged_kernels_build(name, architecture):
    for defines in VARIANTS[name]:
        build(compiler.file_source(name, **defines), architecture)


@pytest.mark.parametrize("architecture", ["sm_75", "sm_90"])
def test_formulas_build(architecture):
    formulas = indexed_formulas()
    assert len(formulas) > 30
    arrays = {f: [i8 if kind == "Array" else None for kind in parameter_types(f)[1:]] for f in formulas}
    build(compiler.assemble("".join(compiler.each_kernel(f, arrays[f]) for f in formulas), formulas), architecture)
