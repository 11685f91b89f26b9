import itertools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.linalg import block_diag

from czsl.errors import CzslError
from czsl.graph.clustering import cluster, eigen_gap, memberships, spectrum
from czsl.graph.feasibility import feasibility

seeds = st.integers(0, 10**6)


@given(seeds)
def test_feasibility_is_eqs_9_to_11(seed):
    rng = np.random.default_rng(seed)
    seen = rng.random((4, 5)) < 0.4
    a, o = (
        x / np.linalg.norm(x, axis=1, keepdims=True) for x in np.split(rng.normal(size=(9, 3)), [4])
    )
    weights = feasibility(seen, a, o)
    for i, j in itertools.product(range(4), range(5)):
        by_object = max((o[j] @ o[k] for k in range(5) if seen[i, k]), default=0)
        by_attribute = max((a[i] @ a[k] for k in range(4) if seen[k, j]), default=0)
        expected = 1 if seen[i, j] else max((by_object + by_attribute) / 2, 0)
        assert weights[i, j] == pytest.approx(expected, abs=1e-6)


@given(seeds, st.integers(2, 6), st.integers(2, 6))
def test_spectrum_is_that_of_the_laplacian_of_eq_4(seed, a, o):
    weights = np.random.default_rng(seed).random((a, o)) + 0.01
    m = np.block([[np.zeros((a, a)), weights], [weights.T, np.zeros((o, o))]])
    d = np.diag(m.sum(1) ** -0.5)
    laplacian = np.eye(a + o) - d @ m @ d
    values, vectors = spectrum(weights)
    assert values == pytest.approx(np.linalg.eigvalsh(laplacian), abs=1e-9)
    assert laplacian @ vectors == pytest.approx(vectors * values[: min(a, o)], abs=1e-9)
    assert vectors.T @ vectors == pytest.approx(np.eye(min(a, o)), abs=1e-9)
    assert eigen_gap(vars(cluster(weights, 2, 2.0, 0))) == pytest.approx(values[2] - values[1])


@given(seeds, st.floats(1.1, 5))
def test_memberships_are_eq_8(seed, f):
    distances = np.random.default_rng(seed).random((5, 3)) + 0.01
    inverse = 1 / distances ** (2 / (f - 1))
    assert memberships(distances, f) == pytest.approx(
        inverse / inverse.sum(1, keepdims=True), abs=1e-6
    )


def test_a_point_on_a_centre_belongs_to_it():
    assert memberships(np.array([[0.0, 1e-3], [0, 0]]), 1.0001).tolist() == [[1, 0], [0.5, 0.5]]


def test_a_disconnected_graph_with_an_isolated_primitive():
    clusters = cluster(block_diag(np.ones((2, 3)), np.ones((3, 2)), np.zeros((1, 0))), 2, 2.0, 0)
    first, second = clusters.assignment[[0, 1, 6, 7, 8]], clusters.assignment[[2, 3, 4, 9, 10]]
    assert len(set(first)) == len(set(second)) == 1 and first[0] != second[0]
    assert clusters.memberships.sum(1) == pytest.approx(1)


def test_too_many_clusters_are_refused():
    with pytest.raises(CzslError, match=r"cofad\.eta is 4.*at most 3"):
        cluster(np.ones((3, 9)), 4, 2.0, 0)
