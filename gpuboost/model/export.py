"""A model in XGBoost's JSON format, and rows in the columns that it expects.

Nodes keep their numbers. XGBoost sends float32(x) < condition to the left, and the listed categories to the right.
"""

import json
from typing import TYPE_CHECKING, Any

import numpy as np

from gpuboost.data.matrices import Matrix
from gpuboost.device import Device, open_device, to_host
from gpuboost.errors import ModelFileError
from gpuboost.learning.metrics import predictions
from gpuboost.model.inspection import node_numbers
from gpuboost.model.names import distinct
from gpuboost.model.shap import used_values
from gpuboost.params import listed

if TYPE_CHECKING:
    from gpuboost.model.model import Model

VERSION = [3, 1, 0]  # the first with an intercept for each output
LARGEST = float(np.finfo(np.float32).max)
FROM_INFINITY = 1e307  # a threshold this large only parts infinity from the finite values
NO_PARENT = 2**31 - 1
ALLOWED_IN_NAMES = str.maketrans({"[": "(", "]": ")", "<": "lt"} | dict.fromkeys(map(chr, range(32)), " "))


def widths(model: "Model") -> np.ndarray:
    """How many of XGBoost's features each column becomes."""
    is_one_hot = model.is_one_hot
    return np.array([len(c.levels) if is_one_hot and c.kind == "category" else 1 for c in model.columns])


def feature_names(model: "Model") -> list[str]:
    names, is_one_hot = [], model.is_one_hot
    for column in model.columns:
        is_block = is_one_hot and column.kind == "category"
        names += [f"{column.name}={level}" for level in column.levels] if is_block else [column.name]
    return distinct([name.translate(ALLOWED_IN_NAMES) for name in names])


def features(model: "Model", device: Device, matrix: Matrix) -> Any:
    """Float32 CSR on the host. It stores the columns that splits use, zeros too: to XGBoost, absent is missing."""
    import scipy.sparse

    used, sizes = model.forest.used[0], widths(model)
    values = to_host(used_values(device, matrix, used)).T
    is_block = np.array([model.columns[index].kind == "category" for index in used], bool) & model.is_one_hot
    is_stored = values == values
    places = ((np.cumsum(sizes) - sizes)[used] + np.where(is_block, values, 0))[is_stored].astype(np.int32)
    entries = np.where(is_block, 1, values)[is_stored].astype(np.float32)
    starts = np.append(0, np.cumsum(is_stored.sum(axis=1)))
    return scipy.sparse.csr_matrix((entries, places, starts), (matrix.rows, int(sizes.sum())))


def float32(values: np.ndarray) -> np.ndarray:
    return np.clip(values, -LARGEST, LARGEST).astype(np.float32)


def conditions(thresholds: np.ndarray) -> np.ndarray:
    """The least float32 above each."""
    nearest = float32(thresholds)
    return np.where(nearest > thresholds, nearest, np.nextafter(nearest, np.float32(LARGEST)))


def refuse(reason: str) -> None:
    raise ModelFileError(f"XGBoost's format cannot hold this model: {reason}")


def check_precision(model: "Model") -> None:
    """Every threshold must part values that float32 keeps apart."""
    forest, edges = model.forest, model.edges
    columns, rounded = np.repeat(np.arange(len(edges.counts)), edges.counts), conditions(edges.values)
    twins = np.flatnonzero((rounded[1:] == rounded[:-1]) & (columns[1:] == columns[:-1]))
    twins = np.append(twins, twins + 1)
    pairs = np.vstack([np.c_[columns[twins], edges.values[twins]], *model.too_fine])
    too_fine = pairs[:, 0] + 1j * float32(pairs[:, 1])  # rounded, since an exact split's threshold is not an edge
    splits = np.flatnonzero((forest.feature >= 0) & (forest.member_counts == 0) & np.isfinite(forest.threshold))
    feature, threshold = forest.feature[splits], forest.threshold[splits]
    is_huge = (abs(threshold) > LARGEST) & (abs(threshold) < FROM_INFINITY)
    for at in np.flatnonzero(np.isin(feature + 1j * float32(threshold), too_fine) | is_huge)[:1]:
        refuse(
            f"column {model.columns[feature[at]].name!r} is split at {threshold[at]}, between values that collide in "
            "float32; shift or scale the column, or cast it to float32, and train again"
        )
    if (abs(forest.value[forest.feature < 0]) > LARGEST).any():
        refuse("a leaf is beyond the range of float32")


def defaults_left(model: "Model", sparse: bool) -> np.ndarray:
    """Where XGBoost is to send missing values, among which it counts the absent entries of a sparse matrix."""
    forest = model.forest
    is_number, missing_left = (forest.feature >= 0) & (forest.member_counts == 0), forest.missing_left != 0
    if sparse and model.encoding.missing != 0:
        zero_left = forest.threshold >= 0
        # Missing values go right unless training met some.
        met = np.isin(forest.feature, forest.feature[is_number & (missing_left | (forest.threshold == np.inf))])
        for node in np.flatnonzero(is_number & met & (zero_left != missing_left))[:1]:
            refuse(
                f"column {model.columns[forest.feature[node]].name!r} tells zeros from missing values, and XGBoost "
                "reads an absent sparse entry as missing; pass sparse=False and score the rows of xgboost_features"
            )
        missing_left = zero_left
    return np.where(is_number, missing_left, forest.member_counts > 0)


def trees(model: "Model", sparse: bool) -> list[dict[str, Any]]:
    forest, sizes = model.forest, widths(model)
    is_split, is_listed = forest.feature >= 0, forest.member_counts > 0
    is_level, is_subset = is_listed & model.is_one_hot, is_listed & (not model.is_one_hot)
    indices = np.where(is_split, (np.cumsum(sizes) - sizes)[forest.feature], 0)
    indices[is_level] += forest.members[forest.member_starts[:-1][is_level]]
    parents = np.full(len(is_split), NO_PARENT)
    for side in (0, 1):
        parents[forest.children[is_split] + side] = node_numbers(forest)[is_split]
    tests = np.where(is_listed, 0.5, conditions(forest.threshold))
    by_node = {
        "left_children": np.where(is_split, forest.left, -1),
        "right_children": np.where(is_split, forest.left + 1, -1),
        "parents": parents,
        "split_indices": indices,
        "split_type": is_subset.astype(np.uint8),
        "split_conditions": np.where(is_split, tests, float32(forest.value)),
        "default_left": defaults_left(model, sparse).astype(np.uint8),
        "base_weights": float32(forest.value * ~is_split),
        "loss_changes": float32(forest.gain),
        "sum_hessian": float32(forest.cover),
    }
    found = []
    for number, (start, end) in enumerate(zip(forest.starts[:-1], forest.starts[1:], strict=True)):
        subsets = np.flatnonzero(is_subset[start:end])
        first, counts = forest.member_starts[start], forest.member_counts[start + subsets]
        lists = {
            "categories": forest.members[first : first + counts.sum()],
            "categories_nodes": subsets,
            "categories_segments": np.cumsum(counts) - counts,
            "categories_sizes": counts,
            **{name: array[start:end] for name, array in by_node.items()},
        }
        shape = texts(num_deleted=0, num_feature=sizes.sum(), num_nodes=end - start, size_leaf_vector=1)
        found.append({"id": number, "tree_param": shape, **{name: array.tolist() for name, array in lists.items()}})
    return found


def texts(**values: Any) -> dict[str, str]:
    return {name: str(value).replace(" ", "") for name, value in values.items()}


def objective(model: "Model") -> dict[str, Any]:
    params, name = model.params, model.objective
    common = {"reg_loss_param": texts(scale_pos_weight=params["scale_pos_weight"])}
    pairs = texts(
        lambdarank_pair_method="topk",
        lambdarank_num_pair_per_sample=params["lambdarank_num_pair_per_sample"],
        ndcg_exp_gain=int(params["ndcg_exp_gain"]),
    )
    by_task = {
        "multiclass": {"softmax_multiclass_param": texts(num_class=model.forest.outputs)},
        "ranking": {"lambdarank_param": pairs},
    }
    by_name = {
        "reg:pseudohubererror": {"pseudo_huber_param": texts(huber_slope=params["huber_slope"])},
        "reg:quantileerror": {"quantile_loss_param": texts(quantile_alpha=listed(params["quantile_alpha"]))},
        "count:poisson": {"poisson_regression_param": texts(max_delta_step=params["max_delta_step"])},
        "reg:tweedie": {"tweedie_regression_param": texts(tweedie_variance_power=params["tweedie_variance_power"])},
    }
    return {"name": name, **by_name.get(name, by_task.get(model.task, common))}


def to_json(model: "Model", sparse: bool) -> bytes:
    check_precision(model)
    outputs, names, is_multiclass = model.forest.outputs, feature_names(model), model.task == "multiclass"
    intercept = model.base_margin[:, None]  # XGBoost holds it as a prediction, except for softmax
    intercept = intercept if is_multiclass else predictions(open_device("cpu"), model.objective, intercept)
    subsets = ["c" if column.kind == "category" else "float" for column in model.columns]
    learner = {
        "attributes": {} if model.classes is None else {"classes": json.dumps(model.classes.tolist())},
        "feature_names": names if model.encoding.is_named else [],
        "feature_types": [] if model.is_one_hot else subsets,
        "gradient_booster": {
            "name": "gbtree",
            "model": {
                "gbtree_model_param": texts(num_parallel_tree=1, num_trees=len(model.forest)),
                "iteration_indptr": list(range(0, len(model.forest) + 1, outputs)),
                "tree_info": list(range(outputs)) * model.n_rounds,
                "trees": trees(model, sparse),
            },
        },
        "learner_model_param": texts(
            base_score=float32(intercept).ravel().tolist(),
            boost_from_average=0,
            num_class=outputs if is_multiclass else 0,
            num_feature=len(names),
            num_target=1 if is_multiclass else outputs,
        ),
        "objective": objective(model),
    }
    # XGBoost does not read \u escapes.
    return json.dumps({"learner": learner, "version": VERSION}, ensure_ascii=False, separators=(",", ":")).encode()
