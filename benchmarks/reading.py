"""Times `read` beside `dd.read_csv` with the types given, then trains, on two CPU workers of 1.5 GB each.

python benchmarks/reading.py [--gigabytes 2] [--repeats 5] [--rounds 10] [--folder DIR]
"""

import argparse
import resource
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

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


@contextmanager
def two_workers() -> Iterator[Client]:
    limits = {"n_workers": 2, "threads_per_worker": 1, "memory_limit": "1.5GB"}
    with LocalCluster(**limits, host="127.0.0.1", dashboard_address=None) as cluster, Client(cluster) as client:
        yield client


def cpu_seconds(client: Client) -> float:
    return time.process_time() + sum(client.run(time.process_time).values())


def time_reading(path: Path, repeats: int) -> None:
    """From the call until every column of every partition has been in memory."""
    readers = {
        "read": lambda: read(path, target="label", device="cpu"),
        "dd.read_csv": lambda: dd.read_csv(path, dtype=TYPES),
    }
    times: dict[str, list[tuple[float, float]]] = {name: [] for name in readers}
    with two_workers() as client:
        for _ in range(repeats):
            for name, reader in readers.items():
                cpu_start, start = cpu_seconds(client), time.perf_counter()
                rows = sum(reader().map_partitions(lambda partition: len(partition)).compute())
                wall, cpu = time.perf_counter() - start, cpu_seconds(client) - cpu_start
                times[name].append((wall, cpu))
                print(f"{name:12} {wall:6.1f} s ({cpu:.1f} s of CPU) for {rows:,} rows", flush=True)
    wall, cpu = np.median(times["read"], axis=0) / np.median(times["dd.read_csv"], axis=0)
    print(f"read takes {wall:.2f} of the time of dd.read_csv, and {cpu:.2f} of its CPU time (medians)")


def time_training(path: Path, rounds: int) -> None:
    with two_workers() as client:
        workers, start = set(client.nthreads()), time.perf_counter()
        model = read(path, target="label", device="cpu").gpuboost.fit("label", n_estimators=rounds, device="cpu")
        seconds = time.perf_counter() - start
        peaks = client.run(lambda: resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9).values()
        print(f"read and trained {model.n_rounds} rounds on {model.n_rows:,} rows in {seconds:.1f} s")
        print(f"a worker held at most {max(peaks):.2f} GB, and {len(workers - set(client.nthreads()))} restarted")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--gigabytes", type=float, default=2)
    parser.add_argument("--repeats", type=int, default=5, help="0 skips the comparison")
    parser.add_argument("--rounds", type=int, default=10, help="0 skips training")
    parser.add_argument("--folder", type=Path, help="keeps the file here, for the next run")
    args = parser.parse_args()

    with tempfile.TemporaryDirectory() as scratch:
        path = Path(args.folder or scratch, f"reading-{args.gigabytes:g}.csv")
        if not path.exists():
            path.parent.mkdir(exist_ok=True)
            write_csv(path, args.gigabytes * 1e9)
        print(f"{path.stat().st_size / 1e9:.2f} GB")
        if args.repeats:
            time_reading(path, args.repeats)
        if args.rounds:
            time_training(path, args.rounds)


if __name__ == "__main__":
    main()
