"""Times training beside the peers: a round, a whole fit, held-out loss and peak device memory.

python benchmarks/speed.py shapes options host untuned      on a GPU, against XGBoost and Falcata
python benchmarks/speed.py cpu --device cpu                 against XGBoost and LightGBM
"""

import argparse
import gc
import json
import threading
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from contenders import DEFAULTS, contenders
from scipy.special import log_softmax
from shapes import CASES, SUITES, Case, Data

from gpuboost.device import open_device, to_host


def held_out_loss(margins: np.ndarray, data: Data) -> float:
    """Log loss, or 1 - NDCG@10."""
    y = to_host(data.y_valid)
    if data.group is not None:
        rows = pd.DataFrame({"query": data.group_valid, "gain": 2.0**y - 1, "score": margins})

        def dcg(by: str) -> pd.Series:
            rank = rows.groupby("query")[by].rank(method="first", ascending=False)
            return (rows["gain"] / np.log2(rank + 1) * (rank <= 10)).groupby(rows["query"]).sum()

        return 1 - (dcg("score") / dcg("gain")).fillna(1).mean()
    if margins.ndim == 2:
        return -log_softmax(margins.astype(float), axis=1)[np.arange(len(y)), y.astype(int)].mean()
    return np.mean(np.logaddexp(0, margins.astype(float)) - y * margins)


def peak_bytes(work: Any, xp: Any) -> int:
    """The most device memory in use while `work` runs, above what was before, as the driver counts it."""
    free, done = [xp.cuda.runtime.memGetInfo()[0]], threading.Event()

    def watch() -> None:
        while not done.wait(0.0003):
            free.append(xp.cuda.runtime.memGetInfo()[0])

    watcher = threading.Thread(target=watch)
    watcher.start()
    try:
        work()
    finally:
        done.set()
        watcher.join()
    return free[0] - min(free)


def measure(fit: Any, case: Case, data: Data, device: str, repeats: int) -> dict[str, float]:
    """A short fit warms up and shows the memory; the best of the timed ones counts. Rounds are timed from the third."""
    xp, rounds, marks = open_device(device).xp, (DEFAULTS | case.params)["n_estimators"], {}

    def tick(number: int) -> None:
        if number in (2, rounds):
            if device == "cuda":
                xp.cuda.runtime.deviceSynchronize()
            marks[number] = time.perf_counter()

    def warm_up() -> None:
        fit(case.but(n_estimators=3), data, device, tick)

    gc.collect()
    result = {"round_ms": np.inf, "fit_s": np.inf}
    if device == "cuda":
        xp.get_default_memory_pool().free_all_blocks()
        result["peak_gb"] = peak_bytes(warm_up, xp) / 1e9
    else:
        warm_up()
    for _ in range(repeats):
        began = time.perf_counter()
        predict = fit(case, data, device, tick)
        result["fit_s"] = min(result["fit_s"], time.perf_counter() - began)
        result["round_ms"] = min(result["round_ms"], 1e3 * (marks[rounds] - marks[2]) / (rounds - 2))
    return result | {"loss": float(held_out_loss(to_host(predict(data.X_valid)), data))}


def compare(name: str, given: argparse.Namespace) -> dict[str, dict[str, float]]:
    data, results = CASES[name].make(open_device(given.device).xp), {}
    for library, fit in contenders(given.device).items():
        if library in given.without:
            continue
        try:
            results[library] = result = measure(fit, CASES[name], data, given.device, given.repeats)
        except Exception as error:  # a peer may not take this input
            if library == "gpuboost":
                raise
            print(f"{name:13}{library:9} failed: {str(error)[:100]}")
            continue
        figures = "  ".join(f"{key} {value:<8.4g}" for key, value in result.items())
        ratios = (result[key] / results["gpuboost"][key] for key in ("round_ms", "fit_s"))
        print(
            f"{name:13}{library:9} {figures}",
            "" if library == "gpuboost" else "round {:.2f}x fit {:.2f}x".format(*ratios),
            flush=True,
        )
    return results


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("names", nargs="+", choices=[*SUITES, *CASES], help="suites or cases")
    parser.add_argument("--device", default="cuda", choices=["cuda", "cpu"])
    parser.add_argument("--without", nargs="*", default=[], help="peers to leave out")
    parser.add_argument("--repeats", type=int, default=1)
    parser.add_argument("--json", type=Path, help="a file to add the results to, one line each")
    given = parser.parse_args()
    for name in [name for chosen in given.names for name in SUITES.get(chosen, [chosen])]:
        # Falcata leaves part of the L2 cache set aside, which slows whatever runs after it in the same process.
        with ProcessPoolExecutor(1, max_tasks_per_child=1) as process:
            results = process.submit(compare, name, given).result()
        if given.json:
            with given.json.open("a") as file:
                print(json.dumps({"case": name, **results}), file=file)


if __name__ == "__main__":
    main()
