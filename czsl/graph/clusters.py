"""Fuzzy spectral clusters of the primitives: CoFAD's superordinate concepts (Eqs. 4-8)."""

import warnings
from dataclasses import dataclass

import numpy as np
from scipy import linalg, special
from scipy.spatial.distance import cdist
from sklearn.cluster import KMeans
from sklearn.exceptions import ConvergenceWarning

from czsl.graph.clustering import check_eta


@dataclass(frozen=True)
class Clusters:
    assignment: np.ndarray  # [A+O], attributes first
    memberships: np.ndarray  # [A+O, η]
    eigenvalues: np.ndarray  # [A+O], ascending


def cluster(weights: np.ndarray, eta: int, fuzziness: float, seed: int) -> Clusters:
    """From the weights [A, O] of the bipartite graph."""
    check_eta(eta, weights.shape)
    eigenvalues, eigenvectors = spectrum(weights)
    points = eigenvectors[:, :eta]
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):  # equal points
        kmeans = KMeans(eta, n_init=10, random_state=seed).fit(points)
    distances = cdist(points, kmeans.cluster_centers_)  # Eq. 7
    return Clusters(kmeans.labels_.astype(np.int64), memberships(distances, fuzziness), eigenvalues)


def spectrum(weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Eqs. 4-5: the Laplacian's eigenvalues, and the eigenvectors of the min(A, O) smallest.

    The graph is bipartite, so each singular triple (σ, u, v) of the normalised weights gives the
    eigenvalues 1 ∓ σ with the eigenvectors [u, ±v] / √2. All other eigenvalues are 1.
    """
    weights = weights.astype(np.float64)
    degrees = np.outer(weights.sum(1), weights.sum(0))
    normalised = weights / np.sqrt(np.where(degrees > 0, degrees, 1))  # an isolated node has 0
    u, sigma, v = linalg.svd(normalised, full_matrices=False)
    rest = np.ones(abs(weights.shape[0] - weights.shape[1]))
    return np.concatenate([1 - sigma, rest, 1 + sigma[::-1]]), np.vstack([u, v.T]) / np.sqrt(2)


def memberships(distances: np.ndarray, fuzziness: float) -> np.ndarray:
    """Eq. 8, in the log domain. A point on a centre belongs to that centre."""
    logs = np.log(np.maximum(distances, np.finfo(np.float64).tiny))
    return special.softmax(-2 / (fuzziness - 1) * logs, axis=1).astype(np.float32)
