"""Which worker trains on which partition. A round lasts as long as the most loaded worker takes."""

from collections.abc import Collection, Hashable, Mapping
from typing import TypeVar

K = TypeVar("K", bound=Hashable)

# Rough rates in bytes of raw partition a second. Bytes stand in for rows, as the scheduler already knows them.
MOVE_RATE = 200e6
ROUND_RATE = {"cpu": 500e6, "cuda": 500e9}  # a thread, a GPU
FREE_SECONDS = 0.05  # a move this short is not worth weighing


def place(
    sizes: Mapping[K, int], holders: Mapping[K, Collection[str]], threads: Mapping[str, int], rounds: int, device: str
) -> dict[K, str]:
    """A worker for each partition: one that holds it, unless a move saves more training time than it takes."""
    speed = {worker: ROUND_RATE[device] * (count if device == "cpu" else 1) for worker, count in threads.items()}
    seconds = dict.fromkeys(sorted(threads), 0.0)
    owned: dict[str, list[K]] = {worker: [] for worker in seconds}

    def cost(key: K, worker: str) -> float:
        return sizes[key] * rounds / speed[worker]

    def give(key: K, worker: str) -> None:
        owned[worker].append(key)
        seconds[worker] += cost(key, worker)

    for key in sorted(sizes, key=lambda key: -sizes[key]):
        give(key, min(sorted(holders[key]), key=seconds.__getitem__))

    for _ in sizes:
        slowest, fastest = max(seconds, key=seconds.__getitem__), min(seconds, key=seconds.__getitem__)
        best, best_profit = None, 0.0
        for key in owned[slowest]:
            saving = min(cost(key, slowest), seconds[slowest] - seconds[fastest] - cost(key, fastest))
            price = 0.0 if fastest in holders[key] else max(sizes[key] / MOVE_RATE - FREE_SECONDS, 0.0)
            # A partition that would merely swap the two workers' places stays.
            if saving - price > best_profit and saving > 0.1 * cost(key, slowest):
                best, best_profit = key, saving - price
        if best is None:
            break
        owned[slowest].remove(best)
        seconds[slowest] -= cost(best, slowest)
        give(best, fastest)
    return {key: worker for worker, keys in owned.items() for key in keys}
