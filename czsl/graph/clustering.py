"""The params of CoFAD's clusters. A method whose params derive from these is given clusters."""

import warnings
from collections.abc import Collection
from dataclasses import dataclass
from typing import Annotated, Any, ClassVar, Self

import numpy as np
from pydantic import Field, StrictBool
from scipy import linalg, special
from scipy.spatial.distance import cdist
from sklearn.cluster import KMeans
from sklearn.exceptions import ConvergenceWarning

from czsl.config.schema import Auto, Block, Count, Number
from czsl.data.vocabulary import Vocabulary
from czsl.errors import CzslError


class ClusteringPreset(Block):
    eta: Count = 4


class Clustering(Block):
    Preset: ClassVar[type[Block]] = ClusteringPreset
    eta: Auto | Count = "auto"
    fuzziness: Annotated[Number, Field(gt=1)] = 2.0
    feasibility: StrictBool = True

    def fitted(self, vocabulary: Vocabulary, automatic: Collection[str]) -> Self:
        if "eta" not in automatic:
            return self
        return self.model_copy(update={"eta": min(int(self.eta), *vocabulary.shape)})

    def inputs(self, vocabulary: Vocabulary, feasibility: np.ndarray, seed: int) -> dict[str, Any]:
        # with scikit-learn, which is slow to import

        weights = feasibility if self.feasibility else vocabulary.grid("train")
        return vars(cluster(weights, int(self.eta), self.fuzziness, seed))


def check_eta(eta: int, shape: tuple[int, ...]) -> None:
    if eta > min(shape):
        raise CzslError(
            f"cofad.eta is {eta}, but {shape[0]} attributes and {shape[1]} objects "
            f"allow at most {min(shape)} clusters. Set it to {min(shape)} or less."
        )


def eigen_gap(arrays: dict[str, np.ndarray]) -> float:
    """Eq. 6, from the fields of `Clusters`."""
    eta = arrays["memberships"].shape[1]
    return float(arrays["eigenvalues"][eta] - arrays["eigenvalues"][eta - 1])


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
