"""Times `read` beside `dd.read_csv` with the types given, then trains, on two CPU workers of 1.5 GB each.

python benchmarks/reading.py [--gigabytes 2] [--repeats 3] [--rounds 10] [--folder DIR]
"""

import argparse
import resource
import statistics
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import dask.dataframe as dd
import numpy as np
import pyarrow as pa
import pyarrow.csv
from distributed import Client, LocalCluster

from gpuboost.pipeline.reading import read

FLOATS = [f"measure{n}" for n in range(12)]
COUNTS = [f"count{n}" for n in range(4)]
LEVELS = {"region": 12, "product": 300, "store": 4_000}
TYPES = dict.fromkeys([*FLOATS, "label"], "float64") | dict.fromkeys(COUNTS, "int64") | dict.fromkeys(LEVELS, "str")


def write_csv(path: Path, size: float) -> None:
    """Floats of seven decimals with some missing, integers, three text columns and a binary label."""
    random, rows = np.random.default_rng(0), 100_000
    with path.open("wb") as file:
        file.write((",".join([*FLOATS, *COUNTS, *LEVELS, "label"]) + "\n").encode())
        while file.tell() < size:
            values = random.normal(size=(len(FLOATS), rows)).round(7)
            table = {name: pa.array(x, mask=random.random(rows) < 0.02) for name, x in zip(FLOATS, values, strict=True)}
            table |= {name: random.poisson(10**n, rows) for n, name in enumerate(COUNTS)}
            for name, count in LEVELS.items():
                table[name] = pa.array([f"{name}_{n}" for n in range(count)]).take(random.integers(count, size=rows))
            table["label"] = (values[0] * values[1] + values[2] + random.normal(size=rows) > 0).astype(np.int8)
            options = pyarrow.csv.WriteOptions(include_header=False, quoting_style="none")
            pyarrow.csv.write_csv(pa.table(table), file, options)


def seconds_to_read(reader: Callable[[], Any]) -> tuple[float, int]:
    """From the call until every column of every partition has been in memory."""
    start = time.perf_counter()
    rows = sum(reader().map_partitions(lambda partition: len(partition)).compute())
    return time.perf_counter() - start, rows


def peak_gigabytes() -> float:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--gigabytes", type=float, default=2)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--rounds", type=int, default=10, help="0 skips training")
    parser.add_argument("--folder", type=Path, help="keeps the file here, for the next run")
    args = parser.parse_args()

    with tempfile.TemporaryDirectory() as scratch:
        path = Path(args.folder or scratch, f"reading-{args.gigabytes:g}.csv")
        if not path.exists():
            write_csv(path, args.gigabytes * 1e9)
        readers = {
            "read": lambda: read(path, target="label", device="cpu"),
            "dd.read_csv": lambda: dd.read_csv(path, dtype=TYPES),
        }
        cluster = LocalCluster(
            n_workers=2, threads_per_worker=1, memory_limit="1.5GB", host="127.0.0.1", dashboard_address=None
        )
        with cluster, Client(cluster) as client:
            workers = set(client.nthreads())
            if args.rounds:
                start = time.perf_counter()
                model = readers["read"]().gpuboost.fit("label", n_estimators=args.rounds, device="cpu")
                peaks = " and ".join(f"{peak:.2f}" for peak in client.run(peak_gigabytes).values())
                print(f"read and trained {model.n_rounds} rounds on {model.n_rows:,} rows in", end=" ")
                print(f"{time.perf_counter() - start:.1f} s; workers peaked at {peaks} GB;", end=" ")
                print(f"{len(workers - set(client.nthreads()))} restarted")
            times: dict[str, list[float]] = {name: [] for name in readers}
            for _ in range(args.repeats):
                for name, reader in readers.items():
                    seconds, rows = seconds_to_read(reader)
                    times[name].append(seconds)
                    print(f"{name:12} {seconds:6.1f} s for {rows:,} rows, {path.stat().st_size / 1e9:.2f} GB")
            if args.repeats:
                ours, theirs = map(statistics.median, times.values())
                print(f"read takes {ours / theirs:.2f} of the time of dd.read_csv (medians; the limit is 1.20)")


if __name__ == "__main__":
    main()
