"""The partitions of a fit, computed and brought to the workers that will train on them."""

import time
from collections.abc import Sequence
from typing import Any

from dask.typing import Key
from distributed import Client, Future, KilledWorker, wait
from toolz import identity

from gpuboost.pipeline.errors import ClusterError
from gpuboost.pipeline.persisted import held_partitions, is_on_cluster
from gpuboost.pipeline.training.placement import place

POLL_SECONDS = 1


class Partitions:
    """Holds the frames' partitions on the cluster, where they may spill, until `release`."""

    def __init__(self, client: Client, frames: Sequence[Any], timeout: float) -> None:
        self._client = client
        self._timeout = timeout
        self._ours: list[Future] = []  # those that the user persisted are not ours to release
        lazy = [frame for frame in frames if not is_on_cluster(frame)]
        persisted = iter(client.persist(lazy) if lazy else ())  # at once, so that a shared read is done once
        self._futures: list[list[Future]] = []
        for frame in frames:
            if is_on_cluster(frame):
                self._futures.append(held_partitions(frame) or [])
            else:
                self._futures.append(held_partitions(next(persisted)) or [])
                self._ours += self._futures[-1]

    def share_out(self, rounds: int, device: str) -> dict[str, list[dict[int, Key]]]:
        """For each worker that takes part, and each frame, its partitions' keys by number. Sorted by address."""
        holders, threads = self._locate()
        owners = {key: workers[0] for key, workers in holders.items()}
        if len(threads) > 1:
            sizes = self._client.nbytes(list(holders), summary=False)
            owners = {}
            for futures in self._futures:  # training and validation take turns, so each is evened out alone
                keys = [future.key for future in futures]
                owners |= place({key: sizes.get(key, 0) for key in keys}, holders, threads, rounds, device)
            if any(owner not in holders[key] for key, owner in owners.items()):
                owners = self._move(owners, holders)
        shares: dict[str, list[dict[int, Key]]] = {
            worker: [{} for _ in self._futures] for worker in sorted(set(owners.values()))
        }
        for frame, futures in enumerate(self._futures):
            for number, future in enumerate(futures):
                shares[owners[future.key]][frame][number] = future.key
        return shares

    def release(self) -> None:
        while self._ours:
            self._ours.pop().release()
        self._futures = []

    def _move(self, owners: dict[Key, str], holders: dict[Key, list[str]]) -> dict[Key, str]:
        # A new key, since Dask's memory manager would drop one of two copies of the old one, and perhaps the wrong one.
        for futures in self._futures:
            for number, future in enumerate(futures):
                if (owner := owners[future.key]) not in holders[future.key]:
                    moved = self._client.submit(identity, future, workers=[owner], allow_other_workers=True, pure=False)
                    futures[number] = moved
                    self._ours.append(moved)
                    owners[moved.key] = owner
        holders, _ = self._locate()
        return {key: owners[key] if owners[key] in workers else workers[0] for key, workers in holders.items()}

    def _locate(self) -> tuple[dict[Key, list[str]], dict[str, int]]:
        """Wait for every partition. Returns who holds each, and each worker's thread count."""
        futures = [future for futures in self._futures for future in futures]
        while True:
            try:
                if not all(future.status == "finished" for future in futures):
                    wait(futures, timeout=POLL_SECONDS)
            except TimeoutError:
                self._raise_any_failure(futures)
                self._require_a_worker()
                continue
            except BaseException:
                self._raise_any_failure(futures)
                raise
            self._raise_any_failure(futures)
            # A future still says "finished" for a moment after its worker has died, so ask the scheduler.
            holders, threads = self._client.who_has(futures), self._client.nthreads()
            if all(holders.get(future.key) and threads.keys() >= set(holders[future.key]) for future in futures):
                return {key: list(workers) for key, workers in holders.items()}, threads
            time.sleep(0.05)
            self._require_a_worker()

    def _require_a_worker(self) -> None:
        try:
            self._client.wait_for_workers(1, timeout=self._timeout)
        except TimeoutError:
            raise ClusterError(
                f"the cluster has had no running worker for {self._timeout:g} s; they are gone or paused"
            ) from None

    def _raise_any_failure(self, futures: list[Future]) -> None:
        for future in futures:
            if future.status == "cancelled":
                raise ClusterError(
                    f"partition {future.key} is gone and cannot be computed again: it was scattered to a worker that "
                    "died, or it was cancelled, or the scheduler was lost"
                )
            if future.status == "error":
                try:
                    future.result()
                except KilledWorker as error:
                    raise ClusterError(
                        f"{error.allowed_failures + 1} workers died while computing {error.task}, the last being "
                        f"{error.last_worker.address}; if they ran out of memory, use smaller partitions"
                    ) from None
