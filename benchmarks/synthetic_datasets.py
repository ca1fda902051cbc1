"""Seeded synthetic data sets with known labels. Rows are sampled independently, never tiled."""

import numpy as np
import scipy.sparse as sp

BED_MAGIC_BYTES = bytes([0x6C, 0x1B, 1])  # PLINK 1 .bed, in variant-major order


def make_cell_counts(n_rows, n_genes=20_000, n_types=12, depth=1450, *, balanced=False):
    """Return CSR counts of shape (n_rows, n_genes) and cell types of shape (n_rows,).

    Each three consecutive types share a lineage. The types have unequal frequencies unless
    `balanced` is true. The defaults give about 875 non-zeros per row.
    """
    rng = np.random.default_rng(0)
    type_weights = np.ones(n_types) if balanced else np.geomspace(1, 0.15, n_types)
    labels = rng.choice(n_types, n_rows, p=type_weights / type_weights.sum())
    abundances = rng.lognormal(0, 2, n_genes)

    def sample_fold_changes(changed_fraction):
        shape = n_types, n_genes
        return np.exp(rng.normal(0, 1.2, shape) * (rng.random(shape) < changed_fraction))

    lineages = np.arange(n_types) // 3
    profiles = abundances * sample_fold_changes(0.1)[lineages] * sample_fold_changes(0.05)
    depths = rng.poisson(depth * rng.lognormal(-0.08, 0.4, n_rows))
    blocks = []
    for cell_type, profile in enumerate(profiles):
        # Sample all reads of the type at once, then shuffle them and split them among its rows.
        row_totals = depths[labels == cell_type]
        gene_totals = rng.multinomial(row_totals.sum(), profile / profile.sum())
        indices = rng.permutation(np.repeat(np.arange(n_genes), gene_totals))
        indptr = np.r_[0, row_totals.cumsum()]
        ones = np.ones(len(indices), np.float32)
        block = sp.csr_array((ones, indices, indptr), (len(row_totals), n_genes))
        block.sum_duplicates()
        blocks.append(block)
    counts = sp.vstack(blocks)[np.argsort(np.argsort(labels, kind="stable"))]
    counts.indices, counts.indptr = sp.safely_cast_index_arrays(counts)
    return counts, labels


def generate_genotype_chunks(n_samples, n_variants, n_populations=5, chunk_size=1000):
    """Yield int8 genotypes in chunks of shape (at most chunk_size, n_samples).

    Sample i belongs to population `i % n_populations`. Allele frequencies follow the
    Balding-Nichols model with an Fst of 0.01.
    """
    rng = np.random.default_rng(0)
    labels = np.arange(n_samples) % n_populations
    for start in range(0, n_variants, chunk_size):
        ancestral = rng.uniform(0.05, 0.95, (min(chunk_size, n_variants - start), 1))
        shape = len(ancestral), n_populations
        frequencies = rng.beta(99 * ancestral, 99 * (1 - ancestral), shape)
        thresholds = (255 * frequencies).astype(np.uint8).take(labels, axis=1)
        draws = np.frombuffer(rng.bytes(2 * thresholds.size), np.uint8)
        draws = draws.reshape(2, *thresholds.shape)
        yield (draws[0] < thresholds).view(np.int8) + (draws[1] < thresholds).view(np.int8)


def make_genotypes(n_samples, n_variants, n_populations=5):
    """Return genotypes of shape (n_samples, n_variants) and populations of shape (n_samples,)."""
    chunks = generate_genotype_chunks(n_samples, n_variants, n_populations)
    return np.hstack([chunk.T for chunk in chunks]).copy(), np.arange(n_samples) % n_populations


def write_bed(path, n_samples, n_variants):
    """Write simulated genotypes as a PLINK file set. `n_samples` must be a multiple of four."""
    with path.open("wb") as file:
        file.write(BED_MAGIC_BYTES)
        for chunk in generate_genotype_chunks(n_samples, n_variants, chunk_size=2**24 // n_samples):
            # Allele counts 0, 1 and 2 have the 2-bit codes 3, 2 and 0, packed four per byte.
            codes = (3 - chunk - (chunk >> 1)).view(np.uint32)
            file.write((codes | codes >> 6 | codes >> 12 | codes >> 18).astype(np.uint8))
    path.with_suffix(".fam").write_text("".join(f"f p{i} 0 0 0 -9\n" for i in range(n_samples)))
    path.with_suffix(".bim").write_text(
        "".join(f"1 v{j} 0 {j + 1} A C\n" for j in range(n_variants))
    )


def make_survey_responses(n_rows, n_questions=50, n_clusters=4):
    """Return responses in 1..5 of shape (n_rows, n_questions) and labels of shape (n_rows,)."""
    rng = np.random.default_rng(0)
    labels = rng.integers(n_clusters, size=n_rows)
    probabilities = rng.uniform(0.2, 0.8, (n_clusters, n_questions))
    return (1 + rng.binomial(4, probabilities[labels])).astype(np.uint8), labels


def scatter_columns(counts, n_columns=2**24):
    """Move the columns of CSR `counts` to random indices below `n_columns`, as hashing does."""
    rng = np.random.default_rng(0)
    new_indices = np.sort(rng.choice(n_columns, counts.shape[1], replace=False))
    csr_arrays = counts.data, new_indices.astype(np.int32)[counts.indices], counts.indptr
    return sp.csr_array(csr_arrays, (counts.shape[0], n_columns))
