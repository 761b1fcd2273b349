"""Where a round's time goes on the GPU, kernel by kernel, and how near the two largest come to their limits.

python benchmarks/kernels.py higgs wide
"""

import sys
from collections import defaultdict
from typing import Any
from unittest.mock import patch

import cupy
from contenders import ours
from shapes import CASES, Case, Data

from gpuboost.cuda.builder import Builder
from gpuboost.cuda.compiler import Kernels
from gpuboost.data.binned import NARROW_ROW

ROUND = 30
PROBES = """
extern "C" __global__ void pause() { for (long long start = clock64(); clock64() - start < 20000000;) {} }
extern "C" __global__ void atomics(int* out) {  // conflict-free shared adds, as fast as they go
  __shared__ int counters[8192];
  for (int i = 0; i < 1024; i++)
#pragma unroll
    for (int j = 0; j < 8; j++) atomicAdd(counters + threadIdx.x + 1024 * j, i + threadIdx.x);
  out[threadIdx.x] = counters[threadIdx.x];
}
"""


def timed(work: Any) -> tuple[Any, Any]:
    events = cupy.cuda.Event(), cupy.cuda.Event()
    events[0].record()
    work()
    events[1].record()
    return events


def microseconds(events: tuple[Any, Any]) -> float:
    events[1].synchronize()
    return 1e3 * cupy.cuda.get_elapsed_time(*events)


def profile(case: Case, data: Data) -> dict[str, list[float]]:
    """Each launch of one round, in microseconds. They queue behind a pause, so the host's pace does not show."""
    pause, launch, launches, rounds = cupy.RawKernel(PROBES, "pause"), Kernels.launch, [], [0]

    def tick(number: int) -> None:
        rounds[0] = number
        if number == ROUND - 1:
            pause((1,), (1,), ())

    def watched(self: Kernels, name: str, *arguments: Any, **options: Any) -> None:
        events = timed(lambda: launch(self, name, *arguments, **options))
        if rounds[0] == ROUND - 1:
            launches.append((name, events))

    with patch.object(Kernels, "launch", watched), patch.object(Builder, "repeated", lambda self, work: work):
        ours(case.but(n_estimators=ROUND), data, "cuda", tick)
    times = defaultdict(list)
    for name, events in launches:
        times[name].append(microseconds(events))
    return times


def ceilings() -> tuple[float, float]:
    """Shared-memory adds and bytes of device memory, each a microsecond."""
    atomics, out, blocks = cupy.RawKernel(PROBES, "atomics"), cupy.empty(1024, "i4"), 2640
    source, target = cupy.ones(1 << 27), cupy.empty(1 << 27)
    adds = min(microseconds(timed(lambda: atomics((blocks,), (1024,), (out,)))) for _ in range(3))
    copy = min(microseconds(timed(lambda: cupy.copyto(target, source))) for _ in range(3))
    return blocks * 1024 * 8192 / adds, 2 * source.nbytes / copy


def main() -> None:
    adds, bandwidth = ceilings()
    print(f"limits: {adds / 1e6:.2f} T shared adds/s, {bandwidth / 1e6:.2f} TB/s")
    for name in sys.argv[1:]:
        data = CASES[name].make(cupy)
        times, (rows, columns) = profile(CASES[name], data), data.X.shape
        print(f"{name}: {sum(map(sum, times.values())):.0f} us")
        for kernel, each in times.items():
            print(f"  {kernel:16}{sum(each):7.0f} :", *(f"{time:.0f}" for time in each[:16]))
        cells = rows * -(-columns // 16) * 16
        floor = max(2 * cells / adds, (cells + 8 * rows) / bandwidth)
        print(f"  root histogram: {floor / times['sum_bytes'][0]:.0%} of its limit")
        # At the least it reads a node and a bin, writes a node, and lists up to half the rows in 4 bytes each.
        moved = 4 + (1 if columns <= NARROW_ROW else 32)  # a long row's bin comes in a sector of its own
        print(f"  first routing: {moved * rows / bandwidth / times['route'][0]:.0%} of memory bandwidth")


if __name__ == "__main__":
    main()
