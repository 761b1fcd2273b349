"""Times tree_method="exact" at the shapes and settings of Mitchell and Frank (2017).

python benchmarks/exact.py speed kernels sweep   on a GPU: a round and peak memory; each kernel; interleaved levels
python benchmarks/exact.py xgboost               XGBoost's exact on all of the host's cores
python benchmarks/exact.py cpu                   both on the CPU, on a twentieth of the rows
python benchmarks/exact.py parity --data FOLDER  ten rounds' training predictions against XGBoost's
"""

import argparse
import os
import time
from collections import defaultdict
from functools import partial
from pathlib import Path
from typing import Any
from unittest.mock import patch

import numpy as np
from contenders import DEFAULTS, ours
from shapes import SHAPES, Case, Data, binary, queries
from speed import peak_bytes

import gpuboost
from gpuboost.device import open_device, to_host
from gpuboost.learning.exact_builder import ExactBuilder

PAPER = {name: SHAPES[name] for name in ("yahoo", "bosch", "higgs-12")}
TABLE_27 = {"yahoo": 4.03, "bosch": 8.28, "higgs-12": 11.32}  # GB
DEEP = {"higgs-20": SHAPES["higgs"].but(max_depth=20)}
SMALL = {
    "yahoo": Case(partial(queries, 23_650, 700, 24), {"objective": "rank:ndcg"}),
    "bosch": Case(partial(binary, 53_500, 968, missing=0.8, cut=2.75)),
    "higgs-12": Case(partial(binary, 525_000, 28), {"max_depth": 12}),
}
# Interleaved levels, where None is the default switch; and rounds.
SWEEPS = {"bosch": (range(7), 12), "higgs-12": ((0, 6, 12), 4), "higgs-20": ((None, 20), 3)}


def round_times(case: Case, data: Data, device: str, rounds: int) -> tuple[float, np.ndarray, np.ndarray]:
    """Seconds until the second round ends; milliseconds for each later round; some held-out margins."""
    xp, marks = open_device(device).xp, [time.perf_counter()]

    def tick(number: int) -> None:
        if device == "cuda":
            xp.cuda.runtime.deviceSynchronize()
        marks.append(time.perf_counter())

    predict = ours(case.but(tree_method="exact", n_estimators=rounds), data, device, tick)
    return marks[2] - marks[0], 1e3 * np.diff(marks[2:]), to_host(predict(data.X_valid[:10_000]))


def unbounded() -> Any:
    """As if slopes were so steep that no tile could be ruled out: the most that any round can cost."""
    return patch("gpuboost.cuda.exact.Exact.find_slopes", lambda self, batch: self.slopes.fill(1e30))


def speed(name: str, case: Case, data: Data, rounds: int) -> None:
    xp = open_device("cuda").xp
    round_times(case, data, "cuda", 2)
    xp.get_default_memory_pool().free_all_blocks()
    peak = peak_bytes(lambda: round_times(case, data, "cuda", 3), xp) / 1e9
    start, times, _ = round_times(case, data, "cuda", rounds)
    with unbounded():
        worst = round_times(case, data, "cuda", 4)[1].mean()
    print(
        f"{name}: {times.mean():.1f} ms a round over {rounds} (first ten {times[:10].mean():.1f}, last ten "
        f"{times[-10:].mean():.1f}, every tile scanned {worst:.1f}); {start:.2f} s to sort and grow two; "
        f"{peak:.2f} GB above the input, which is {data.X.nbytes / 1e9:.2f} (Table 27: {TABLE_27[name]})"
    )


def profile(name: str, case: Case, data: Data, last: int = 10) -> None:
    """Each launch of one round, in microseconds."""
    from kernels import microseconds, timed

    from gpuboost.cuda.compiler import Kernels

    launch, launches, rounds = Kernels.launch, defaultdict(list), []

    def watched(self: Kernels, kernel: str, *arguments: Any, **options: Any) -> None:
        events = timed(lambda: launch(self, kernel, *arguments, **options))
        if len(rounds) == last - 1:
            launches[kernel].append(events)

    with (
        patch.object(Kernels, "launch", watched),
        patch.object(ExactBuilder, "repeated", lambda self, work: work),
    ):
        ours(case.but(tree_method="exact", n_estimators=last), data, "cuda", rounds.append)
    print(f"{name}, round {last}:")
    for kernel, events in launches.items():
        if sum(times := list(map(microseconds, events))) > 100:
            print(f"  {kernel:20}{sum(times):7.0f} :", *(f"{each:.0f}" for each in times[:20]))


def sweep(name: str, case: Case, data: Data, device: str, choices: Any, rounds: int) -> None:
    found = {}
    for levels in choices:
        with patch.object(ExactBuilder, "interleaved_levels", levels):
            found[levels] = round_times(case, data, device, rounds)[1:]
    assert all(np.array_equal(margins, found[levels][1]) for _, margins in found.values()), "the modes disagree"
    print(f"{name}, ms a round by interleaved levels:", *(f"{key}: {ms.mean():.1f};" for key, (ms, _) in found.items()))


def xgboost_exact(name: str, case: Case, data: Data, rounds: int = 2) -> None:
    import xgboost

    params = DEFAULTS | case.params | {"tree_method": "exact"}
    del params["n_estimators"]
    matrix, marks = xgboost.DMatrix(to_host(data.X), to_host(data.y), qid=data.group), []
    booster = xgboost.Booster(params, [matrix])
    for number in range(rounds):  # the first also sorts
        booster.update(matrix, number)
        marks.append(time.perf_counter())
    cores = len(os.sched_getaffinity(0))
    print(
        f"{name}: XGBoost {xgboost.__version__} on {cores} cores, {1e3 * np.diff(marks).mean():.0f} ms a round",
        flush=True,
    )


def parity(folder: Path, device: str) -> None:
    """The folder has higgs_sample/binary.train.gz, from LightGBM's examples, and agaricus/agaricus.txt.train.gz."""
    import xgboost
    from sklearn.datasets import load_svmlight_file

    higgs = np.loadtxt(folder / "higgs_sample/binary.train.gz", np.float32)
    agaricus = load_svmlight_file(str(folder / "agaricus/agaricus.txt.train.gz"), dtype=np.float32)
    params = {"objective": "binary:logistic", "tree_method": "exact"}
    for name, (X, y) in {"higgs_sample": (higgs[:, 1:], higgs[:, 0]), "agaricus": agaricus}.items():
        matrix = xgboost.DMatrix(X, y)
        theirs = xgboost.train(params, matrix, 10).predict(matrix, output_margin=True)
        gaps = abs(gpuboost.train(X, y, n_estimators=10, device=device, **params).predict_margin(X) - theirs)
        print(f"{name}: margins differ by {gaps.max():.1e} at most; {(gaps > 1e-4).sum()} of {len(y)} by over 1e-4")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("parts", nargs="+", choices=["speed", "kernels", "sweep", "xgboost", "cpu", "parity"])
    parser.add_argument("--shapes", nargs="+", default=[*PAPER, *DEEP])
    parser.add_argument("--rounds", type=int, default=50)
    parser.add_argument("--data", type=Path)
    given, device = parser.parse_args(), open_device("auto")
    parts = set(given.parts)
    if "parity" in parts:
        parity(given.data, device.name)
    for name in given.shapes:
        if "cpu" in parts and name in SMALL:
            data = SMALL[name].make(np)
            sweep(name, SMALL[name], data, "cpu", (0, 4, 1000), 6)
            xgboost_exact(name, SMALL[name], data, 6)
        if not parts & ({"speed", "kernels", "sweep", "xgboost"} if name in PAPER else {"sweep"}):
            continue
        case = (PAPER | DEEP)[name]
        data = case.make(device.xp)
        if "speed" in parts and name in PAPER:
            speed(name, case, data, given.rounds)
        if "kernels" in parts and name in PAPER:
            profile(name, case, data)
        if "sweep" in parts and name in SWEEPS:
            sweep(name, case, data, "cuda", *SWEEPS[name])
        if "sweep" in parts and name == "higgs-12":
            with unbounded():
                sweep(f"{name}, every tile scanned", case, data, "cuda", SWEEPS[name][0], 3)
        if "xgboost" in parts and name in PAPER:
            xgboost_exact(name, case, data)


if __name__ == "__main__":
    main()
