"""Subset splits: the few categories that stand out most from their node go right.

A category's `excess` is its gradient sum less its share of the node's. Categories are ordered by it, shrunk by
cat_smooth, and each prefix is scored. Picking the extremes of many noisy categories always seems to gain something,
so every member after the first is charged cat_penalty times what a typical category would gain by chance.
"""

from gpuboost.formulas.intrinsics import Array
from gpuboost.formulas.records import Settings


def standing(settings: Settings, g: float, h: float, mean: float, direction: int) -> float:
    """Positive for a category that leans the way of `direction` (0 or 1), and larger the more it does."""
    return (2 * direction - 1) * (g - mean * h) / (h + settings.cat_smooth)


def insert_member(settings: Settings, keys: Array, codes: Array, count: int, key: float, code: int) -> int:
    """Keep the max_members largest keys in falling order, earlier codes first. Returns how many are kept."""
    if count == settings.max_members and key <= keys[count - 1]:
        return count
    at = min(count, settings.max_members - 1)
    while at > 0 and keys[at - 1] < key:
        keys[at] = keys[at - 1]
        codes[at] = codes[at - 1]
        at -= 1
    keys[at] = key
    codes[at] = code
    return min(count + 1, settings.max_members)


def member_charge(settings: Settings, noise: float, members: int) -> float:
    """`noise` is the tree's squared gradient per unit of hessian, which is what one category gains by chance."""
    return settings.cat_penalty * noise * (members - 1)


def sort_members(codes: Array, count: int, members: Array, at: int) -> None:
    """Write the first `count` codes from members[at] on, in rising order."""
    for i in range(count):
        place = 0
        for j in range(count):
            place += 1 if codes[j] < codes[i] else 0
        members[at + place] = codes[i]
