"""From each worker's raw batches to binned rows under one shared encoding."""

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np

from gpuboost.collective import Collective
from gpuboost.data import edges as quantiles
from gpuboost.data.binned import Binned, Layout, lay_out
from gpuboost.data.edges import Ragged
from gpuboost.data.encoding import Encoding
from gpuboost.data.matrices import Matrix
from gpuboost.data.survey import agree, survey
from gpuboost.device import Device, device_of, move, to_host
from gpuboost.errors import DataError, ParameterError
from gpuboost.formulas import binning
from gpuboost.learning.batches import Batch, Batches, Loaders, together
from gpuboost.learning.labels import choose_objective, encode_labels, read_margins, survey_labels
from gpuboost.learning.metrics import Targets
from gpuboost.learning.queries import Queries
from gpuboost.params import Params

if TYPE_CHECKING:
    from gpuboost.model.forest import Forest

MAX_ROWS = (1 << 31) - (1 << 16)  # on one worker
COMMON = 12  # a sparse column with an entry in every twelfth row is quicker as bytes, and about as small


@dataclass
class Problem:
    """What all workers agree on after a first look at the rows."""

    encoding: Encoding
    objective: str
    classes: np.ndarray | None
    roles: dict[str, str]
    is_sparse: bool
    is_weighted: tuple[bool, bool]  # the training and the validation rows
    has_margins: bool
    caller: str  # the device that the user's rows are on
    train: Batches
    valid: Batches
    too_fine: list[list[float]] = field(default_factory=list)  # found with the edges


def look(device: Device, collective: Collective, train: Loaders, valid: Loaders, params: Params, room: int) -> Problem:
    init = params.init_model.encoding if params.init_model else None
    local: tuple[dict[int, Batch], dict[int, Batch]] = {}, {}

    def survey_all() -> list[dict[str, Any]]:
        found = []
        for side, loaders in enumerate((train, valid)):
            for index, load in loaders.items():
                given = load()
                batch = local[side][index] = Batch.of(load, given)
                facts = {
                    "side": side,
                    "index": index,
                    "rows": batch.rows,
                    "roles": batch.roles,
                    "at": device_of(given.X),
                }
                facts |= {role: getattr(given, role) is not None for role in ("weight", "group", "base_margin")}
                if side == 0:
                    facts["features"], batch.known = survey(given.X, params, init)
                    facts["labels"] = survey_labels(given.y, batch.labels, params)
                found.append(facts)
        return found

    everything = sorted((f for found in together(collective, survey_all) for f in found), key=lambda f: f["index"])
    sides = [[facts for facts in everything if facts["side"] == side] for side in range(2)]
    encoding = agree([facts["features"] for facts in sides[0]], params, init)
    filled = [facts for facts in sides[0] if facts["rows"]]
    objective, classes = choose_objective([facts["labels"] for facts in filled], params, filled[0]["group"])
    if sides[1] and not any(facts["rows"] for facts in sides[1]):
        raise DataError("the validation data has no rows")
    for role in ("group", "base_margin"):
        if len({facts[role] for facts in everything}) > 1:
            raise ParameterError(f"give a {role} for both the training and the validation rows, or for neither")
    sizes = [{facts["index"]: facts["rows"] for facts in side} for side in sides]
    batches = [Batches(device, local[s], sizes[s], room * (1 - s), params.n_jobs) for s in range(2)]
    is_weighted = filled[0]["weight"], any(facts["weight"] for facts in sides[1])
    is_sparse = filled[0]["features"].entries is not None
    first = filled[0]
    return Problem(
        encoding,
        objective,
        classes,
        first["roles"],
        is_sparse,
        is_weighted,
        first["base_margin"],
        first["at"],
        batches[0],
        batches[1],
    )


def numeric_columns(encoding: Encoding) -> np.ndarray:
    categories = [index for index in encoding.special if encoding.columns[index].kind == "category"]
    return np.delete(np.arange(len(encoding.columns)), categories)


def find_layout(device: Device, collective: Collective, problem: Problem, params: Params) -> Layout:
    encoding, batches, max_bin = problem.encoding, problem.train, params.max_bin
    numeric, counts = numeric_columns(encoding), np.zeros(len(encoding.columns), np.int64)
    if not len(numeric):
        return lay_out(encoding, Ragged.of_counts(np.empty(0), counts), params, None)
    numbers = quantiles.spaced_rows(batches.total, quantiles.sample_size(max_bin))

    def sample() -> list[Any]:
        found = batches.samples(encoding, numbers)
        pieces = [quantiles.take_sample(device, matrix, numeric, rows) for matrix, rows in found]
        if collective.size == 1:
            return pieces
        return [tuple(map(to_host, piece)) if problem.is_sparse else to_host(piece) for piece in pieces]

    pieces = [piece for found in together(collective, sample) for piece in found]
    absent = (np.nan if encoding.missing == 0 else 0.0) if problem.is_sparse else None
    blocks = quantiles.sorted_sample(device, pieces, len(numeric), len(numbers), absent)
    ranges = quantiles.join_ranges([quantiles.choose_ranges(device, block, max_bin) for block in blocks])
    is_common = None
    if problem.is_sparse:
        stored = np.bincount(np.concatenate([to_host(piece[0]) for piece in pieces]), minlength=len(numeric))
        is_common = stored * COMMON >= len(numbers)
    del pieces
    device.trim()
    doubtful = ranges.worth_checking(max_bin, batches.total / len(numbers))
    if len(numbers) < batches.total and len(doubtful):  # a rare value, such as a flag, must still get its bin
        known = ranges.lows.take(doubtful)

        def check() -> list[Any]:
            runs = batches.matrices(encoding)
            return [
                pair for _, matrix in runs for pair in quantiles.unseen_pairs(device, matrix, numeric[doubtful], known)
            ]

        if pairs := [pair for found in together(collective, check) for pair in found]:
            ranges = ranges.replaced(doubtful, quantiles.with_unseen(device, known, pairs, max_bin))
    edges, problem.too_fine = ranges.edges(), ranges.too_fine(numeric)
    counts[numeric] = edges.counts
    return lay_out(encoding, Ragged.of_counts(edges.values, counts), params, is_common)


def read_targets(device: Device, problem: Problem, side: int) -> Targets:
    xp, batches = device.xp, (problem.train, problem.valid)[side].batches
    if sum(batch.rows for batch in batches) > MAX_ROWS:
        raise DataError(f"one worker can hold {MAX_ROWS:,} rows; use more workers")

    def joined(arrays: list[Any]) -> Any:
        arrays = [move(array, device.name) for array in arrays] or [xp.empty(0, np.uint8)]
        return xp.concatenate(arrays) if len(arrays) > 1 or device.name == "cpu" else xp.ascontiguousarray(arrays[0])

    name = problem.roles.get("y", "y")
    labels = joined([encode_labels(batch.labels, name, problem.objective, problem.classes) for batch in batches])
    weights = joined([batch.weights for batch in batches]).astype(np.float64) if problem.is_weighted[side] else None
    queries = None
    if problem.objective.startswith("rank:"):
        codes, count = [np.empty(0, np.int32)], 0
        for batch in batches:
            assert batch.groups is not None
            codes.append(batch.groups + count)
            count = int(codes[-1].max()) + 1
        queries = Queries.of(device, np.concatenate(codes), weights)
    return Targets(labels, weights, queries)


def row_numbers(device: Device, batches: Batches) -> Any:
    xp = device.xp
    runs = [
        xp.arange(b.first, b.first + b.rows) if b.numbers is None else xp.asarray(b.numbers) for b in batches.batches
    ]
    return xp.concatenate([xp.empty(0, np.int64), *runs])


def start_margins(device: Device, batches: Batches, intercept: np.ndarray) -> Any:
    margins, first = device.xp.empty((len(intercept), batches.rows)), 0
    for batch in batches.batches:
        given = (
            intercept[:, None]
            if batch.base_margin is None
            else read_margins(batch.base_margin, batch.rows, len(intercept))
        )
        margins[:, first : first + batch.rows] = move(given, device.name)
        first += batch.rows
    return margins


def add_forest(device: Device, forest: "Forest", first: int, matrix: Matrix, margins: Any) -> None:
    """The matrix holds the rows from `first` on."""
    run = device.xp.ascontiguousarray(margins[:, first : first + matrix.rows])
    device.add_trees(forest, matrix, run)
    margins[:, first : first + matrix.rows] = run


def bin_rows(
    binned: Binned, batches: Batches, encoding: Encoding, scored: list[tuple["Forest", Any]], hashes: Any
) -> None:
    """The last visit to the raw rows. Each forest of `scored` is added to its margins on the way."""
    for first, matrix in batches.matrices(encoding):
        binned.fill(first, matrix, hashes)
        for forest, margins in scored:
            add_forest(binned.device, forest, first, matrix, margins)
        del matrix  # before the next one is made
    binned.close()
    batches.release()


def digest(device: Device, hashes: Any, targets: Targets, margins: Any) -> int:
    """A sum over rows, each of whose hashes began as its row number: order matters and partitioning does not."""
    columns = [targets.labels, *margins] + ([] if targets.weights is None else [targets.weights])
    if targets.queries is not None:
        columns.append(device.xp.diff(targets.queries.starts)[targets.queries.of_row])
    for values in columns:
        device.for_each(binning.digest_values, len(hashes), values, hashes)
    return int(hashes.sum())


def start_hashes(device: Device, batches: Batches) -> Any:
    hashes = row_numbers(device, batches).view(np.uint64)
    device.for_each(binning.digest_number, len(hashes), hashes)
    return hashes
