"""A batch of labelled rows, as the user holds them."""

from dataclasses import dataclass
from typing import Any


@dataclass
class Rows:
    """`X` is any supported table or matrix; the other fields have one entry a row."""

    X: Any
    y: Any
    weight: Any = None
    group: Any = None  # query ids; all of a query's rows are in one batch
    base_margin: Any = None
    numbers: Any = None  # each row's place in the whole data, when batches are not consecutive runs of it
