"""Time the positional and adaptive methods on a GPU, with 1,000,000 x 5,000 uint8 counts.

Usage: python benchmarks/gpu.py

Requires PyTorch.
"""

import numpy as np
import torch
from harness import measure_median_seconds, report_metric, report_speedup
from sklearn.metrics import adjusted_rand_score

from radixel import DiscreteClustering, PositionalCompressor

N_CLUSTERS = 8


def make_counts(n_rows=1_000_000, n_columns=5000):
    """Return CUDA tensors of Poisson counts (n_rows, n_columns) and labels (n_rows,)."""
    torch.manual_seed(0)
    base_means = torch.randn(n_columns, device="cuda").exp() / 4
    means = base_means * (1 + 2 * (torch.rand(N_CLUSTERS, n_columns, device="cuda") < 0.1))
    labels = torch.randint(N_CLUSTERS, (n_rows,), device="cuda")
    chunks = [
        torch.poisson(means[chunk_labels]).to(torch.uint8) for chunk_labels in labels.split(50_000)
    ]
    return torch.cat(chunks), labels


def run_torch_baseline(counts):
    """Cluster `counts` (n_rows, n_columns) by log-normalisation, PCA and 30 Lloyd iterations."""
    scaled = counts.float()
    totals = scaled.sum(dim=1, keepdim=True)
    scaled.mul_(totals.median() / totals).log1p_()
    left_vectors, singular_values, _ = torch.pca_lowrank(scaled, q=10)
    points = left_vectors * singular_values
    centers = points[torch.randperm(len(points), device="cuda")[:N_CLUSTERS]]
    for _ in range(30):
        labels = torch.cdist(points, centers).argmin(dim=1)
        one_hot = torch.nn.functional.one_hot(labels, N_CLUSTERS).float()
        centers = one_hot.T @ points / one_hot.sum(dim=0).clamp(min=1)[:, None]
    return labels


def make_synchronous(job):
    """Wrap `job` so that it returns only after its CUDA kernels have completed."""

    def run_and_synchronize():
        output = job()
        torch.cuda.synchronize()
        return output

    return run_and_synchronize


def main():
    counts, true_labels = make_counts()
    jobs = {
        "positional": make_synchronous(lambda: PositionalCompressor(2).fit_transform(counts)),
        "adaptive": make_synchronous(lambda: DiscreteClustering(N_CLUSTERS).fit(counts).labels_),
        "torch": make_synchronous(lambda: run_torch_baseline(counts)),
    }
    seconds = measure_median_seconds(jobs)
    host_counts = counts.cpu().numpy()
    print(torch.cuda.get_device_name())

    report_metric("positional fit_transform", 1e3 * seconds["positional"], at_most=6, unit="ms")
    ratios = jobs["positional"]().cpu().numpy() / PositionalCompressor(2).fit_transform(host_counts)
    title = "  largest relative difference from the CPU, in 1e-12"
    report_metric(title, 1e12 * np.abs(ratios - 1).max(), at_most=1, unit="")

    title = "adaptive fit against PyTorch's PCA and k-means"
    report_speedup(title, seconds["adaptive"], seconds["torch"], 2)
    gpu_labels = jobs["adaptive"]().cpu().numpy()
    torch_labels = jobs["torch"]().cpu().numpy()
    cpu_labels = DiscreteClustering(N_CLUSTERS).fit(host_counts).labels_
    ari = adjusted_rand_score(true_labels.cpu(), gpu_labels)
    torch_ari = adjusted_rand_score(true_labels.cpu(), torch_labels)
    report_metric(
        "  ARI against the CPU's partition",
        adjusted_rand_score(gpu_labels, cpu_labels),
        at_least=0.99,
        unit="",
        detail=f"against the true labels: {ari:.3f}, PyTorch {torch_ari:.3f}",
    )

    for model in (PositionalCompressor(2), DiscreteClustering(N_CLUSTERS)):
        n_mismatches = (model.fit_transform(counts) != model.fit_transform(counts)).sum().item()
        title = f"{type(model).__name__}: values that differ between runs"
        report_metric(title, n_mismatches, at_most=0, unit="")


if __name__ == "__main__":
    main()
