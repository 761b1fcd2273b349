"""The pictures logged with a fit."""

from collections.abc import Iterator

import numpy as np
import pandas as pd
import scipy.sparse
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from sklearn.calibration import calibration_curve
from sklearn.metrics import auc, roc_curve

from gpuboost.data.matrices import Dense, Matrix
from gpuboost.data.rows import Rows
from gpuboost.model import Model
from gpuboost.training import head

TOP_COLUMNS = 15
TOP_CLASSES = 12
SHAP_ROWS = 400
SHAP_CELLS = 4_000_000
BLUE, GREY = "#2272b4", "#9aa5ad"


def draw(model: Model, rows: Rows) -> Iterator[tuple[str, Figure]]:
    """Each plot that suits the model, by name. `rows` are validation rows if the fit had any, else training rows."""
    if model.history:
        yield "learning_curves", _learning_curves(model)
    yield "importance", _importance(model)
    y = np.asarray(rows.y).ravel()
    if not len(y):
        return
    yield "shap_summary", _shap_summary(model, rows)
    note = f"{len(y):,} {'validation' if model.history else 'training'} rows"
    if model.classes is not None:
        truth, probability = pd.Index(model.classes).get_indexer(y), np.asarray(model.predict_proba(rows.X))
        commonest = np.sort(np.argsort(-np.bincount(truth + 1, minlength=len(model.classes) + 1)[1:])[:TOP_CLASSES])
        curves = {_label(model.classes[k]): (truth == k, probability[:, k]) for k in commonest}
        if model.task == "binary":
            del curves[next(iter(curves))]
        yield "roc", _roc(curves, note)
        yield "calibration", _calibration(curves, note)
        yield "confusion", _confusion(model.classes, commonest, truth, probability.argmax(axis=1), note)
    elif model.task == "regression" and model.forest.outputs == 1:
        yield "residuals", _residuals(y.astype(float), np.asarray(model.predict(rows.X)), note)


def _learning_curves(model: Model) -> Figure:
    figure = Figure(figsize=(7, 1 + 2.6 * len(model.history)), layout="constrained")
    panels = figure.subplots(len(model.history), squeeze=False, sharex=True)[:, 0]
    for axes, (name, values) in zip(panels, model.history.items(), strict=True):
        axes.plot(range(1, len(values) + 1), values, color=BLUE)
        if model.params.get("early_stopping_rounds"):
            best = model.best_iteration + 1
            axes.axvline(best, color=GREY, linestyle="--", label=f"best round: {best}")
            axes.legend(frameon=False)
        _style(axes, ylabel=_label(name))
    panels[0].set_title("Validation metrics by round")
    panels[-1].set_xlabel("round")
    return figure


def _importance(model: Model) -> Figure:
    gain = pd.Series(model.feature_importance())
    top = (100 * gain / (gain.sum() or 1)).nlargest(TOP_COLUMNS)[::-1]
    figure, axes = _figure("Importance", height=1.5 + 0.3 * len(top), xlabel="share of total gain (%)")
    axes.bar_label(axes.barh(range(len(top)), top, color=BLUE), fmt="%.1f", padding=3)
    axes.set_yticks(range(len(top)), [_label(name) for name in top.index])
    axes.margins(x=0.1)
    return figure


def _shap_summary(model: Model, rows: Rows) -> Figure:
    """A dot for each row and column. Of several outputs, a row shows its largest: the predicted class."""
    X = head(rows, min(SHAP_ROWS, SHAP_CELLS // (len(model.columns) * model.forest.outputs))).X
    shap, matrix, xlabel = model.explain(X, sparse=False), model.encoding.encode(X), "contribution to the margin"
    if shap.ndim == 3:
        shap = shap[np.arange(len(shap)), shap.sum(axis=2).argmax(axis=1)]
        xlabel += " of the predicted class" if model.classes is not None else " of the highest quantile"
    elif model.classes is not None:
        xlabel += f" of class {_label(model.classes[-1])}"
    top = np.argsort(np.abs(shap[:, :-1]).mean(axis=0))[-TOP_COLUMNS:]
    figure, axes = _figure(f"SHAP values of {len(shap)} rows", height=1.8 + 0.35 * len(top), xlabel=xlabel)
    jitter = np.random.default_rng(0).normal(0, 0.1, len(shap))
    for place, index in enumerate(top):
        ranks = _ranks(matrix, index)
        axes.scatter(shap[np.isnan(ranks), index], place + jitter[np.isnan(ranks)], s=7, color=GREY)
        dots = axes.scatter(shap[:, index], place + jitter, s=7, c=ranks, cmap="coolwarm", vmin=0, vmax=1)
    axes.axvline(0, color="black", linewidth=0.6)
    axes.set_yticks(range(len(top)), [_label(model.columns[index].name) for index in top])
    bar = figure.colorbar(dots, aspect=40, label="the column's value (grey: a category or null)")
    bar.set_ticks([0, 1], labels=["low", "high"])
    return figure


def _ranks(matrix: Matrix, index: int) -> np.ndarray:
    """Each row's rank in a number or date column, from 0 to 1; NaN for a null or a category."""
    if isinstance(matrix, Dense):
        values = matrix.column(index)
    else:
        sparse = scipy.sparse.csr_array((matrix.values, matrix.columns, matrix.indptr), (matrix.rows, matrix.width))
        values = sparse[:, [index]].toarray().ravel()
    return pd.Series(values).rank(pct=True).to_numpy() if values.dtype.kind == "f" else np.full(len(values), np.nan)


def _roc(curves: dict[str, tuple[np.ndarray, np.ndarray]], note: str) -> Figure:
    figure, axes = _figure(f"ROC on {note}", xlabel="false positive rate", ylabel="true positive rate")
    for label, (truth, probability) in curves.items():
        if 0 < truth.sum() < len(truth):
            false, true, _ = roc_curve(truth, probability)
            axes.plot(false, true, label=f"class {label}: AUC {auc(false, true):.3f}")
    axes.plot([0, 1], [0, 1], color=GREY, linestyle="--", label="chance")
    axes.legend(frameon=False, loc="lower right")
    return figure


def _calibration(curves: dict[str, tuple[np.ndarray, np.ndarray]], note: str) -> Figure:
    figure, axes = _figure(f"Calibration on {note}", xlabel="predicted probability", ylabel="observed share")
    for label, (truth, probability) in curves.items():
        strategy = "quantile" if len(curves) == 1 else "uniform"
        observed, predicted = calibration_curve(truth, probability, n_bins=10, strategy=strategy, pos_label=True)
        axes.plot(predicted, observed, marker="o", markersize=4, label=f"class {label}")
    axes.axline((0, 0), slope=1, color=GREY, linestyle="--", label="perfect")
    axes.legend(frameon=False, loc="upper left")
    return figure


def _confusion(classes: np.ndarray, shown: np.ndarray, truth: np.ndarray, guess: np.ndarray, note: str) -> Figure:
    counts = np.array([np.bincount(guess[truth == k], minlength=len(classes))[shown] for k in shown])
    part = f", {len(shown)} commonest classes" if len(shown) < len(classes) else ""
    figure, axes = _figure(f"Confusion on {note}{part}", xlabel="predicted", ylabel="actual")
    shares = counts / np.maximum(counts.sum(axis=1, keepdims=True), 1)
    axes.imshow(shares, cmap="Blues", vmin=0, vmax=1)
    for (row, column), count in np.ndenumerate(counts):
        colour = "white" if shares[row, column] > 0.6 else "black"
        axes.text(column, row, f"{count:,}", ha="center", va="center", color=colour, fontsize=9)
    labels = [_label(classes[k]) for k in shown]
    axes.set_xticks(range(len(shown)), labels, rotation=45 if max(map(len, labels)) > 5 else 0)
    axes.set_yticks(range(len(shown)), labels)
    return figure


def _residuals(actual: np.ndarray, predicted: np.ndarray, note: str) -> Figure:
    figure = Figure(figsize=(8, 4.5), layout="constrained")
    dots, spread = figure.subplots(1, 2, sharey=True, width_ratios=[4, 1])
    dots.scatter(predicted, actual - predicted, s=6, color=BLUE, alpha=0.3, linewidths=0)
    dots.axhline(0, color="black", linewidth=0.6)
    spread.hist(actual - predicted, bins=50, orientation="horizontal", color=BLUE)
    _style(dots, title=f"Residuals on {note}", xlabel="predicted", ylabel="actual - predicted")
    _style(spread, xlabel="rows")
    return figure


def _figure(title: str, height: float = 5.0, **labels: str) -> tuple[Figure, Axes]:
    figure = Figure(figsize=(7, height), layout="constrained")
    return figure, _style(figure.subplots(), title=title, **labels)


def _style(axes: Axes, **labels: str) -> Axes:
    axes.set(**labels)
    axes.spines[["top", "right"]].set_visible(False)
    return axes


def _label(text: object) -> str:
    """A user's text, short enough to fit, and never read as Matplotlib's mathematics."""
    line = " ".join(str(text).split())
    return (line if len(line) <= 30 else line[:29] + "…").replace("$", r"\$")
