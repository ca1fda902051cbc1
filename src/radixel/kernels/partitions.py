"""Fast partitions of the sample: k-means on the unit sphere, and Louvain on a graph.

For k-means, a row is a unit vector followed by a constant 1, `width` values in all. A centre c is
stored as (-c, |c|^2 / 2), so that its dot product with a row ranks the centres by distance.
"""

import numpy as np

from radixel._base.types import FloatArray, IntArray
from radixel.kernels.jit import kernel, kernel_helper
from radixel.kernels.products import multiply_eight_rows
from radixel.kernels.simd import FLOAT32_WIDTH, fma, load, minimum, splat, store, where_negative

_MAX_KMEANS_ITERATIONS = 15
_MAX_LOUVAIN_SWEEPS = 8


@kernel
def normalize_to_sphere(
    coordinates: FloatArray, scales: FloatArray, bias_coordinate: float, out: FloatArray
) -> None:
    """Scale the first d coordinates, append `bias_coordinate`, normalise to unit length, append 1.

    Inputs: `coordinates` (n_rows, at least d); `scales` (d,).
    Output: `out` (at least n_rows, d + 2).
    """
    d = len(scales)
    for i in range(len(coordinates)):
        squared_norm = bias_coordinate * bias_coordinate
        for j in range(d):
            out[i, j] = coordinates[i, j] * scales[j]
            squared_norm += out[i, j] * out[i, j]
        out[i, d], out[i, d + 1] = bias_coordinate, 1
        inverse_norm = 1 / np.sqrt(squared_norm)
        for j in range(d + 1):
            out[i, j] *= inverse_norm


@kernel
def run_approximate_kmeans(
    rows: FloatArray,
    blocks: FloatArray,
    priorities: FloatArray,
    n_clusters: int,
    labels: IntArray,
) -> None:
    """Run k-means once per row of `priorities`, and label all rows by the best run.

    Inputs: `rows` (n_blocks * FLOAT32_WIDTH, width), the zero-padded output of
    `normalize_to_sphere`; `priorities` (n_restarts, n_fitted), the random priorities for seeding.
    Only the first n_fitted rows determine the centres.
    Outputs: `labels` (n_rows,); `blocks` (n_blocks, width, FLOAT32_WIDTH), scratch space for the
    transposed rows.
    """
    n_fitted, width = priorities.shape[1], rows.shape[1]
    for i in range(len(rows)):
        for j in range(width):
            blocks[i // FLOAT32_WIDTH, j, i % FLOAT32_WIDTH] = rows[i, j]
    fitted_blocks = blocks[: (n_fitted + FLOAT32_WIDTH - 1) // FLOAT32_WIDTH]
    # Pad to a multiple of 8 with centres at infinite distance.
    centers = np.zeros((len(priorities), (n_clusters + 7) // 8 * 8, width), np.float32)
    nearest = np.empty(len(rows), np.float32)
    best_restart, best_score = 0, -1.0
    for restart in range(len(priorities)):
        for k in range(n_clusters, centers.shape[1]):
            centers[restart, k, width - 1] = np.inf
        seeds = centers[restart][:n_clusters]
        _seed_centers(rows, fitted_blocks, priorities[restart], seeds, nearest)
        score = _run_lloyd(
            rows, fitted_blocks, n_clusters, centers[restart], nearest, labels[:n_fitted]
        )
        if score > best_score:
            best_restart, best_score = restart, score
    _assign_labels(blocks, centers[best_restart], nearest)
    for i in range(len(labels)):
        labels[i] = np.int32(nearest[i])


@kernel_helper
def _run_lloyd(
    rows: FloatArray,
    blocks: FloatArray,
    n_clusters: int,
    centers: FloatArray,
    nearest: FloatArray,
    labels: IntArray,
) -> float:
    """Update `centers` in place, and return a score that increases as the inertia decreases.

    `nearest` (n_padded,) and `labels` (n_fitted,) are scratch space.
    """
    width = rows.shape[1]
    sums = np.zeros((n_clusters + 1, width), np.float32)  # rows start in a dummy last cluster
    for i in range(len(labels)):
        labels[i] = n_clusters
    score = 0.0
    for _ in range(_MAX_KMEANS_ITERATIONS):
        _assign_labels(blocks, centers, nearest)
        n_moved = 0
        for i in range(len(labels)):
            label = np.int32(nearest[i])
            if label != labels[i]:
                row, old_sums, new_sums = rows[i], sums[labels[i]], sums[label]
                for j in range(width):
                    old_sums[j] -= row[j]
                for j in range(width):
                    new_sums[j] += row[j]
                labels[i] = label
                n_moved += 1
        score = 0.0
        for k in range(n_clusters):
            if sums[k, width - 1] > 0:
                _set_center(sums[k], centers[k])
                score += sums[k, width - 1] * centers[k, width - 1]
        if n_moved <= len(labels) // 200:
            break
    return score


@kernel_helper
def _set_center(sums: FloatArray, center: FloatArray) -> None:
    """Write (-c, |c|^2 / 2) to `center` (width,), where `sums` (width,) is (size * c, size)."""
    last = len(sums) - 1
    squared_norm = 0.0
    for j in range(last):
        center[j] = -sums[j] / sums[last]
        squared_norm += center[j] * center[j]
    center[last] = squared_norm / 2


@kernel_helper
def _seed_centers(
    rows: FloatArray,
    blocks: FloatArray,
    priorities: FloatArray,
    centers: FloatArray,
    min_distances: FloatArray,
) -> None:
    """Run k-means++ with priority sampling, so that deleting unselected rows changes no centre.

    Inputs: `rows` (n_padded, width); `blocks` (n_fitted_blocks, width, FLOAT32_WIDTH);
    `priorities` (n_fitted,).
    Outputs: `centers` (n_clusters, width); `min_distances` (n_padded,), scratch space.
    """
    for i in range(len(min_distances)):
        min_distances[i] = 4  # the largest squared distance between unit vectors
    for k in range(len(centers)):
        best_row, best_score = 0, np.float32(-1)
        for i in range(len(priorities)):
            if min_distances[i] * priorities[i] > best_score:
                best_row, best_score = i, min_distances[i] * priorities[i]
        _set_center(rows[best_row], centers[k])
        for block in range(len(blocks)):
            distance = splat(np.float32(0))
            for j in range(rows.shape[1] - 1):
                difference = load(blocks, (block, j, 0)) + centers[k, j]
                distance = fma(difference, difference, distance)
            store(
                min_distances,
                (block * FLOAT32_WIDTH,),
                minimum(distance, load(min_distances, (block * FLOAT32_WIDTH,))),
            )


@kernel_helper
def _assign_labels(blocks: FloatArray, centers: FloatArray, labels: FloatArray) -> None:
    """Find each row's nearest centre.

    Inputs: `blocks` (n_blocks, width, FLOAT32_WIDTH); `centers` (n_centers, width), with
    n_centers a multiple of 8.
    Output: `labels` (at least n_blocks * FLOAT32_WIDTH,), as float32.
    """
    for block in range(len(blocks)):
        min_product, nearest = splat(np.float32(np.inf)), splat(np.float32(0))
        for start in range(0, len(centers), 8):
            products = multiply_eight_rows(centers[start : start + 8], blocks[block], 0)
            for k in range(8):
                nearest = where_negative(products[k] - min_product, start + k, nearest)
                min_product = minimum(products[k], min_product)
        store(labels, (block * FLOAT32_WIDTH,), nearest)


@kernel
def run_louvain(
    weights: IntArray,
    indices: IntArray,
    indptr: IntArray,
    resolution: float,
    labels: IntArray,
) -> None:
    """Find communities by the Louvain method (Blondel et al. 2008), then refine them node by node.

    Inputs: the symmetric CSR adjacency matrix `weights`, `indices` (nnz,), `indptr` (n_nodes + 1,).
    Output: `labels` (n_nodes,).
    """
    n_nodes = len(labels)
    degrees: FloatArray = np.zeros(n_nodes)
    communities = np.empty(n_nodes, np.int32)
    total_degree = 0.0
    for i in range(n_nodes):
        for entry in range(indptr[i], indptr[i + 1]):
            degrees[i] += weights[entry]
        labels[i] = i
        total_degree += degrees[i]
    graph = weights, indices, indptr, degrees
    while True:
        graph_size = len(graph[3])
        for i in range(graph_size):
            communities[i] = i
        n_communities = _move_nodes(*graph, resolution / total_degree, communities)
        for i in range(n_nodes):
            labels[i] = communities[labels[i]]
        if n_communities == graph_size:
            break
        graph = _contract_graph(*graph, communities, n_communities)
    _move_nodes(weights, indices, indptr, degrees, resolution / total_degree, labels)


@kernel_helper
def _move_nodes(
    weights: IntArray,
    indices: IntArray,
    indptr: IntArray,
    degrees: FloatArray,
    penalty: float,
    labels: IntArray,
) -> int:
    """Move nodes between communities to increase modularity, and return the community count.

    `penalty` is the resolution divided by the total degree.

    Inputs: `weights`, `indices` (nnz,); `indptr` (n_nodes + 1,); `degrees` (n_nodes,).
    In/out: `labels` (n_nodes,), which are renumbered consecutively from 0.
    """
    n_nodes = len(degrees)
    volumes = np.zeros(n_nodes)  # the total degree of each community
    link_weights = np.zeros(n_nodes, np.int32)  # from the current node to each community
    neighbor_labels = np.empty(n_nodes + 1, np.uint32)
    is_active = np.ones(n_nodes, np.bool_)  # a node is revisited only after a neighbour has moved
    for i in range(n_nodes):
        volumes[labels[i]] += degrees[i]
    for _ in range(_MAX_LOUVAIN_SWEEPS):
        n_moved = 0
        for i in range(n_nodes):
            if not is_active[i]:
                continue
            is_active[i] = False
            start, stop = np.uint64(indptr[i]), np.uint64(indptr[i + 1])
            for entry in range(start, stop):
                label = np.uint32(labels[np.uint32(indices[entry])])
                neighbor_labels[entry - start] = label
                link_weights[label] += weights[entry]
            best_label = old_label = np.uint32(labels[i])
            volumes[old_label] -= degrees[i]
            best_gain = link_weights[old_label] - penalty * degrees[i] * volumes[old_label]
            for offset in range(stop - start):
                label = neighbor_labels[offset]
                gain = link_weights[label] - penalty * degrees[i] * volumes[label]
                link_weights[label] = 0  # a repeat of this label then has a lower gain
                if gain > best_gain:
                    best_label, best_gain = label, gain
            volumes[best_label] += degrees[i]
            if best_label != old_label:
                labels[i] = best_label
                n_moved += 1
                for entry in range(start, stop):
                    j = np.uint32(indices[entry])
                    is_active[j] |= labels[j] != best_label
        if n_moved <= n_nodes // 100:
            break
    new_labels = np.zeros(n_nodes, np.uint32)  # 1-based; 0 means not yet assigned
    n_communities = 0
    for i in range(n_nodes):
        if new_labels[labels[i]] == 0:
            n_communities += 1
            new_labels[labels[i]] = n_communities
        labels[i] = new_labels[labels[i]] - 1
    return n_communities


@kernel_helper
def _contract_graph(
    weights: IntArray,
    indices: IntArray,
    indptr: IntArray,
    degrees: FloatArray,
    labels: IntArray,
    n_communities: int,
) -> tuple[IntArray, IntArray, IntArray, FloatArray]:
    """Return (weights, indices, indptr, degrees) of the graph with one node per community.

    Self-loops are omitted from the edges but included in the degrees.

    Inputs: `weights`, `indices` (nnz,); `indptr` (n_nodes + 1,); `degrees`, `labels` (n_nodes,).
    """
    n_nodes = len(degrees)
    # A linked list of each community's members. Node numbers are 1-based, and 0 ends a list.
    first_member = np.zeros(n_communities, np.uint32)
    next_member = np.empty(n_nodes, np.uint32)
    for i in range(n_nodes):
        next_member[i] = first_member[labels[i]]
        first_member[labels[i]] = i + 1
    out_weights = np.empty(indptr[n_nodes] + 1, np.int32)
    out_indices = np.empty(indptr[n_nodes] + 1, np.int32)
    out_indptr = np.zeros(n_communities + 1, np.int64)
    out_degrees = np.zeros(n_communities)
    link_weights = np.zeros(n_communities, np.int32)
    out_nnz = 0
    for community in range(n_communities):
        member = first_member[community]
        link_weights[community] = 1  # a non-zero weight keeps the self-loop from being appended
        while member:
            out_degrees[community] += degrees[member - 1]
            for entry in range(np.uint64(indptr[member - 1]), np.uint64(indptr[member])):
                label = out_indices[out_nnz] = np.uint32(labels[np.uint32(indices[entry])])
                out_nnz += link_weights[label] == 0
                link_weights[label] += weights[entry]
            member = next_member[member - 1]
        for entry in range(out_indptr[community], out_nnz):
            out_weights[entry] = link_weights[out_indices[entry]]
            link_weights[out_indices[entry]] = 0
        out_indptr[community + 1] = out_nnz
        link_weights[community] = 0
    return out_weights, out_indices, out_indptr, out_degrees
