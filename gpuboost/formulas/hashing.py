"""Random draws as hashes of what they are for, so that no generator's state depends on partitioning."""

import numpy as np

from gpuboost.formulas.intrinsics import Hash

GOLDEN = np.uint64(0x9E3779B97F4A7C15)
FIRST, SECOND = np.uint64(0xBF58476D1CE4E5B9), np.uint64(0x94D049BB133111EB)


def mix(x: Hash) -> Hash:
    """SplitMix64's scrambler. Also works on NumPy and CuPy arrays of uint64."""
    x = x + GOLDEN
    x = (x ^ (x >> np.uint64(30))) * FIRST
    x = (x ^ (x >> np.uint64(27))) * SECOND
    return x ^ (x >> np.uint64(31))


def extend(key: Hash, number: int) -> Hash:
    return mix(key + np.uint64(number) * GOLDEN)


def round_key(seed: int, boosting_round: int) -> Hash:
    return extend(mix(np.uint64(seed)), boosting_round)


def below(key: Hash, limit: int) -> int:
    """A uniform integer under `limit`, which is under 2^32."""
    return int(np.int64(((key >> np.uint64(32)) * np.uint64(limit)) >> np.uint64(32)))


def is_sampled(key: Hash, row: int, fraction: float) -> bool:
    return below(extend(key, row), 1 << 30) < fraction * (1 << 30)


def shuffled(key: Hash, place: int, count: int) -> int:
    """Where `place` lands in a keyed permutation of `count` places: a rotation, then swap-or-not rounds."""
    place += below(key, count)
    place -= count if place >= count else 0
    for step in range(8):
        step_key = extend(key, step)
        partner = below(step_key, count) - place
        partner += count if partner < 0 else 0
        if below(extend(step_key, max(place, partner)), 2) == 1:
            place = partner
    return place
