"""Common clustering pipelines, each with the standard preprocessing of its field.

`points` has shape (n_rows, n_components), and a partition is a label array of shape (n_rows,).
"""

import random
import subprocess
import tempfile
from pathlib import Path

import igraph
import numpy as np
import scipy.sparse as sp
from scipy.cluster.hierarchy import fcluster, ward
from sklearn.cluster import KMeans
from sklearn.decomposition import PCA
from sklearn.feature_extraction.text import TfidfTransformer
from sklearn.mixture import GaussianMixture
from sklearn.neighbors import KNeighborsClassifier, NearestNeighbors
from sklearn.preprocessing import OneHotEncoder, normalize, scale
from stepmix import StepMix

_LEIDEN_RESOLUTIONS = np.geomspace(0.02, 3, 12)
_WARD_CLUSTER_COUNTS = 2, 3, 4, 5, 6, 8, 10, 13, 16, 20, 26, 34
# The slow methods are fitted to at most this many rows, and predict the remaining rows.
_MAX_MIXTURE_ROWS = 3000
_MAX_WARD_ROWS = 10_000


def log_normalize(counts):
    """Scale each row of `counts` (n_rows, n_columns) to the median total; return log1p as CSR."""
    scaled = sp.csr_array(counts, dtype=np.float32, copy=True)
    totals = scaled.sum(axis=1)
    scaled.data *= np.repeat(np.median(totals) / np.maximum(totals, 1), np.diff(scaled.indptr))
    np.log1p(scaled.data, out=scaled.data)
    return scaled


def compute_principal_components(dataset):
    """Return up to 50 principal components of a `LabeledDataset`.

    The preprocessing is tf-idf for text and chromatin, frequency-weighted one-hot encoding for
    nominal data, log-normalisation for counts, and standardisation for genotypes and ordinal data.
    """
    uses_tfidf = dataset.family in ("text", "epigenome")
    if uses_tfidf:
        scaled = TfidfTransformer(sublinear_tf=True).fit_transform(dataset.values)
    elif dataset.kind == "nominal":
        scaled = sp.csr_array(OneHotEncoder().fit_transform(dataset.values))
        scaled = scaled / np.sqrt(scaled.mean(axis=0))
    elif dataset.kind == "counts":
        scaled = log_normalize(dataset.values)
    else:
        scaled = sp.csr_array(dataset.values, dtype=np.float32)
        scaled = scale(scaled, with_mean=False) if dataset.kind == "ordinal" else scaled
    scaled = sp.csr_array(scaled, dtype=np.float32)
    if scaled.nnz > np.prod(scaled.shape) / 5:  # Dense algebra is faster above 20% density.
        scaled = scaled.toarray()
    solver = "arpack" if sp.issparse(scaled) else "auto"
    pca = PCA(min(50, min(scaled.shape) - 1), svd_solver=solver, random_state=0)
    points = pca.fit_transform(scaled)
    if dataset.family == "epigenome":  # Drop components that only reflect sequencing depth.
        log_depths = np.log1p(np.ravel(dataset.values.sum(axis=1)))
        correlations = [np.corrcoef(log_depths, component)[0, 1] for component in points.T]
        points = points[:, np.abs(correlations) < 0.75]
    return normalize(points) if uses_tfidf else points


def run_kmeans(points, n_clusters):
    return KMeans(n_clusters, n_init=10, random_state=0).fit_predict(points)


def run_gaussian_mixture(points, n_clusters):
    """Return the partition from a Gaussian mixture on the first `n_clusters` components."""
    mixture = GaussianMixture(n_clusters, n_init=3, random_state=0)
    return mixture.fit_predict(points[:, :n_clusters].astype(float))


class Leiden:
    """Leiden community detection on the symmetrised nearest-neighbour graph of `points`."""

    def __init__(self, points):
        neighbors = NearestNeighbors(n_neighbors=min(15, len(points) // 4)).fit(points)
        adjacency = neighbors.kneighbors_graph()
        edges = sp.triu(adjacency + adjacency.T, format="coo")
        self.graph = igraph.Graph(len(points), np.column_stack(edges.coords))
        self.weights = edges.data.tolist()

    def cluster_at_resolution(self, resolution):
        random.seed(0)  # igraph uses Python's global generator.
        communities = self.graph.community_leiden("modularity", self.weights, resolution)
        return np.array(communities.membership)

    def sweep_resolutions(self):
        """Return one partition for each of 12 log-spaced resolutions."""
        return [self.cluster_at_resolution(resolution) for resolution in _LEIDEN_RESOLUTIONS]

    def search_resolution(self, n_clusters):
        """Bisect the log resolution; return the partition with closest to `n_clusters` clusters."""
        lower, upper = 1e-3, 8.0
        partitions = []
        for _ in range(12):
            resolution = np.sqrt(lower * upper)
            partitions.append(self.cluster_at_resolution(resolution))
            if partitions[-1].max() + 1 >= n_clusters:
                upper = resolution
            else:
                lower = resolution
        return min(partitions, key=lambda labels: abs(labels.max() + 1 - n_clusters))


def compute_ward_partitions(points):
    """Return the partitions at 12 cuts of a Ward dendrogram."""
    training_points = points[:_MAX_WARD_ROWS]
    linkage = ward(training_points)
    partitions = np.array([fcluster(linkage, k, "maxclust") for k in _WARD_CLUSTER_COUNTS])
    if len(training_points) == len(points):
        return list(partitions)
    return list(KNeighborsClassifier(1).fit(training_points, partitions.T).predict(points).T)


def run_mclust(points):
    """Return the partition from R's `Mclust`, with its defaults, on the first five components."""
    with tempfile.TemporaryDirectory() as directory:
        np.savetxt(Path(directory, "points"), points[:, :5])
        script = f"""library(mclust); set.seed(0); x <- read.table("points")
            cat(predict(Mclust(head(x, {_MAX_MIXTURE_ROWS}), verbose = FALSE), x)$classification)"""
        process = subprocess.run(
            ["Rscript", "-e", script], cwd=directory, capture_output=True, check=True
        )
    return np.array(process.stdout.split(), int)


def run_stepmix(dataset):
    """Return the partition from a latent class model with the true number of classes."""
    codes = dataset.values.toarray() if sp.issparse(dataset.values) else dataset.values
    measurement = "binary" if dataset.kind == "binary" else "categorical"
    model = StepMix(
        dataset.n_classes, measurement=measurement, n_init=5, random_state=0, progress_bar=0
    )
    # StepMix rejects codes above those in its training data, so append the column maxima as a row.
    return model.fit(np.vstack([codes[:_MAX_MIXTURE_ROWS], codes.max(axis=0)])).predict(codes)
