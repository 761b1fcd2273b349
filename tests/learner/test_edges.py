"""Bin edges, as seen in trained models."""

import numpy as np
import pytest
import scipy.sparse

import gpuboost
from gpuboost.data.rows import Rows
from gpuboost.learning import fit
from gpuboost.params import Params


def edges_of(X, **params):
    model = gpuboost.train(X, np.arange(X.shape[0]) / 2, n_estimators=0, **params)
    return [model.edges[column] for column in range(X.shape[1])]


def awkward_columns(seed, rows):
    random = np.random.default_rng(seed)
    columns = [
        random.normal(size=rows),
        random.lognormal(0, 20, rows) * random.choice([-1, 1], rows),
        np.where(random.random(rows) < 0.9, 0, random.normal(size=rows)),
        np.minimum(random.exponential(size=rows), 0.5),
        random.zipf(1.5, rows),
        random.integers(-3, 4, rows),
        random.choice([-np.inf, -1e308, -0.0, 0.0, 5e-324, 1e308, np.inf], rows),
        np.ones(rows),
        np.full(rows, np.nan),
    ]
    return np.where(random.random((rows, len(columns))) < 0.05, np.nan, np.transpose(columns))


@pytest.mark.parametrize("max_bin", [2, 3, 7, 32, 255, 1000])
def test_edges_rise_fit_and_leave_no_bin_empty(max_bin, device):
    for seed in range(5):
        X = awkward_columns(seed, 10 * 4**seed)
        for column, edges in zip(X.T, edges_of(X, max_bin=max_bin, device=device), strict=True):
            distinct = np.unique(column[~np.isnan(column)])
            assert np.isfinite(edges).all() and len(edges) < max_bin
            bins = np.searchsorted(edges, distinct)
            if len(distinct) <= max_bin:
                assert bins.tolist() == list(range(len(distinct)))
            else:
                assert np.unique(bins).tolist() == list(range(len(edges) + 1))
                held = np.bincount(np.searchsorted(edges, column[~np.isnan(column)]))
                assert held[np.bincount(bins) > 1].max() <= 3 * len(column) / max_bin + 1  # but for one tied value


def test_bins_hold_equal_shares(device):
    X = np.random.default_rng(0).lognormal(0, 3, (200_000, 1))
    counts = np.bincount(np.searchsorted(edges_of(X, device=device)[0], X[:, 0]))
    assert len(counts) == 255 and 0.75 < counts.min() / counts.mean() < counts.max() / counts.mean() < 1.25


def test_values_too_rare_for_the_sample_still_get_bins(device):
    X = np.zeros((400_000, 4))
    X[:, 2:], X[124, 2] = 3, 0  # in CSR this zero is a gap in an otherwise full column
    X[[11, 70_001, 399_998], 0], X[123, 1] = [1, 2, -4], 1
    for form in (X, scipy.sparse.csr_array(X)):
        assert [edges.tolist() for edges in edges_of(form, device=device)] == [[-2, 0.5, 1.5], [0.5], [1.5], []]


def test_edges_ignore_partitioning_and_storage(device):
    X = awkward_columns(0, 90_000)
    y, cuts = np.arange(len(X)) / 2, [0, 0, 1, 50_000, len(X)]
    parts = {n: lambda at=slice(*cuts[n : n + 2]): Rows(X[at], y[at]) for n in range(4)}
    whole = np.concatenate(edges_of(X, device=device))
    np.testing.assert_array_equal(fit(parts, {}, Params.of(n_estimators=0, device=device)).edges.values, whole)
    np.testing.assert_array_equal(np.concatenate(edges_of(scipy.sparse.csr_array(X), device=device)), whole)


def test_an_error_in_the_last_bit_changes_no_prediction():
    random = np.random.default_rng(0)
    X = random.normal(size=(100_000, 2)).round(3)
    model = gpuboost.train(X, np.sin(9 * X).sum(axis=1), n_estimators=10, device="cpu")
    for towards in (-np.inf, np.inf):
        np.testing.assert_array_equal(model.predict(np.nextafter(X, towards)), model.predict(X))


@pytest.mark.parametrize(
    "values",
    [
        2**53 - np.arange(4),
        1_700_000_000 + np.arange(4),
        1 + np.arange(4) * 2.0**-52,
        np.array([-np.inf, 0, 1, np.inf]),
    ],
    ids=["huge integers", "epoch seconds", "neighbouring floats", "infinities"],
)
def test_values_that_float32_cannot_tell_apart_are_split(values, device, tmp_path):
    X, y = np.tile(values, 10)[:, None], np.tile([0.5, 7, -2, 4], 10)
    gpuboost.train(X, y, n_estimators=1, learning_rate=1, reg_lambda=0, device=device).save(tmp_path / "model")
    np.testing.assert_allclose(gpuboost.load(tmp_path / "model").predict(X), y, atol=1e-4)
