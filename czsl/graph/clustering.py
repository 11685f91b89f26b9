"""Clusters the graph of attributes and objects into superordinate concepts (CoFAD's Eqs. 4-8).

A method whose params derive from `Clustering` is given these clusters. Every method's params lead
to an import of this module, so scikit-learn and SciPy, which are slow to import, are imported only
inside the functions that use them.
"""

import warnings
from collections.abc import Collection
from dataclasses import dataclass
from typing import Annotated, Any, ClassVar, Self

import numpy as np
from pydantic import Field, StrictBool

from czsl.config.schema import Auto, Block, Count, Number
from czsl.data.vocabulary import Vocabulary
from czsl.errors import CzslError
from czsl.graph.feasibility import from_prompts


class TooManyClusters(CzslError):
    """The data has too few attributes or objects for the number of clusters."""


class ClusteringPreset(Block):
    """Holds the number of clusters that a data set's preset gives to `eta: auto`."""

    eta: Count = 4


class Clustering(Block):
    """Holds the params of the clustering, as a base class for a method's params."""

    Preset: ClassVar[type[Block]] = ClusteringPreset
    eta: Auto | Count = "auto"  # η, the number of clusters
    fuzziness: Annotated[Number, Field(gt=1)] = 2.0  # of the memberships in Eq. 8
    feasibility: StrictBool = True  # False: only the seen pairs are edges of the graph

    def fitted(self, vocabulary: Vocabulary, automatic: Collection[str]) -> Self:
        """Return the params with the cluster count `eta` capped to suit the vocabulary.

        The cap is the number of attributes or of objects, whichever is smaller. It applies only if
        "eta" is in `automatic`, the keys that a preset set and the user did not.
        """
        if "eta" not in automatic:
            return self
        return self.model_copy(update={"eta": min(int(self.eta), *vocabulary.shape)})

    def make_inputs(self, vocabulary: Vocabulary, prompts: np.ndarray, seed: int) -> dict[str, Any]:
        """Cluster the attributes and objects spectrally, and return the result as named arrays.

        They are the fields of `Clusters`. An edge's weight is the pair's
        plausibility, estimated from the text features `prompts` [A+O, d]. With `feasibility` off,
        only the training pairs are edges.
        """
        weights = (
            from_prompts(vocabulary, prompts) if self.feasibility else vocabulary.grid("train")
        )
        return vars(cluster(weights, int(self.eta), self.fuzziness, seed))


@dataclass(frozen=True)
class Clusters:
    """Holds the clusters of the A+O primitives, with the attributes first."""

    assignment: np.ndarray  # [A+O]: each primitive's cluster
    memberships: np.ndarray  # [A+O, η]: how much it belongs to each cluster, summing to 1
    eigenvalues: np.ndarray  # [A+O]: those of the graph's Laplacian, ascending
    weights: np.ndarray  # [A, O]: those of the graph's edges


def check_eta(eta: int, shape: tuple[int, ...]) -> None:
    """Raise if the cluster count `eta` exceeds either of `shape`, (attributes, objects)."""
    if eta > min(shape):
        raise TooManyClusters(
            f"cofad.eta is {eta}, but {shape[0]} attributes and {shape[1]} objects "
            f"allow at most {min(shape)} clusters. Set it to {min(shape)} or less."
        )


def cluster(weights: np.ndarray, eta: int, fuzziness: float, seed: int) -> Clusters:
    """Group the attributes and objects into `eta` fuzzy clusters, by spectral clustering.

    `weights` [A, O] are the edge weights of the bipartite graph between them.
    """
    from scipy.spatial.distance import cdist
    from sklearn.cluster import KMeans
    from sklearn.exceptions import ConvergenceWarning

    check_eta(eta, weights.shape)
    eigenvalues, eigenvectors = spectrum(weights)
    points = eigenvectors[:, :eta]
    # KMeans warns if so many points are equal that it finds fewer than `eta` clusters.
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        kmeans = KMeans(eta, n_init=10, random_state=seed).fit(points)
    distances = cdist(points, kmeans.cluster_centers_)  # Eq. 7
    assignment = kmeans.labels_.astype(np.int64)
    return Clusters(
        assignment, memberships(distances, fuzziness), eigenvalues, weights.astype("f4")
    )


def spectrum(weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the graph Laplacian's eigenvalues [A+O] and first eigenvectors (Eqs. 4-5).

    The eigenvalues ascend, and the eigenvectors [A+O, min(A, O)] belong to the smallest ones. The
    graph is bipartite, so each singular triple (σ, u, v) of the normalised `weights` [A, O] gives
    the eigenvalues 1 ∓ σ with the eigenvectors [u, ±v] / √2. All other eigenvalues are 1.
    """
    from scipy import linalg

    weights = weights.astype(np.float64)
    degrees = np.outer(weights.sum(1), weights.sum(0))
    normalised = weights / np.sqrt(np.where(degrees > 0, degrees, 1))  # an isolated node has 0
    u, sigma, v = linalg.svd(normalised, full_matrices=False)
    ones = np.ones(abs(weights.shape[0] - weights.shape[1]))
    eigenvalues = np.concatenate([1 - sigma, ones, 1 + sigma[::-1]])
    eigenvectors = np.vstack([u, v.T]) / np.sqrt(2)
    return eigenvalues, eigenvectors


def eigen_gap(arrays: dict[str, np.ndarray]) -> float:
    """Return the gap between the graph Laplacian's η-th and next smallest eigenvalues.

    This is CoFAD's Eq. 6. `arrays` has the ascending "eigenvalues", and the "memberships" [A+O, η],
    whose width is the number of clusters.
    """
    eta = arrays["memberships"].shape[1]
    return float(arrays["eigenvalues"][eta] - arrays["eigenvalues"][eta - 1])


def memberships(distances: np.ndarray, fuzziness: float) -> np.ndarray:
    """Return fuzzy memberships [A+O, η] from the `distances` [A+O, η] to the centres (Eq. 8).

    They are computed from logarithms. A point that lies on a centre belongs to that centre.
    """
    from scipy import special

    logs = np.log(np.maximum(distances, np.finfo(np.float64).tiny))
    return special.softmax(-2 / (fuzziness - 1) * logs, axis=1).astype(np.float32)
