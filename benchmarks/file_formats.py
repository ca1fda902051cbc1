"""Compare the speed of `radixel.read` and the common readers of each file format.

Usage: python benchmarks/file_formats.py [tables|matrices|genotypes ...]
"""

import gzip
import os
import sys
import tempfile
from functools import partial
from pathlib import Path

import anndata
import bed_reader
import biom
import cyvcf2
import h5py
import numpy as np
import pandas as pd
import polars as pl
import pyarrow.csv
import pyreadstat
import scanpy
import scipy.io
import scipy.sparse as sp
from harness import measure_median_seconds, report_slowdown
from sklearn.datasets import dump_svmlight_file, load_svmlight_file

import radixel

rng = np.random.default_rng(0)


def build_frame(X):
    """Return `X` (n_rows, n_columns) as a Polars frame with column names and an `id` column."""
    frame = pl.DataFrame(X, [f"v{j}" for j in range(X.shape[1])], orient="row")
    return frame.insert_column(0, pl.Series("id", [f"s{i}" for i in range(len(X))]))


def compare_readers(path, **readers):
    """Report the time of `radixel.read(path)` relative to the fastest of `readers`.

    For a fair comparison, each reader must load the values into an array or a sparse matrix.
    """
    jobs = {name: partial(reader, path) for name, reader in readers.items()}
    seconds = measure_median_seconds({"radixel": lambda: radixel.read(path), **jobs}, n_rounds=3)
    fastest_name = min(readers, key=seconds.get)
    report_slowdown(f"{path} / {fastest_name}", seconds["radixel"], seconds[fastest_name], 1.3)


def benchmark_tables():
    csv_readers = {
        "polars": lambda path: pl.read_csv(path).drop("id").to_numpy(),
        "pandas": lambda path: pd.read_csv(path, index_col=0).to_numpy(),
        "pyarrow": lambda path: pyarrow.csv.read_csv(path).drop("id").to_pandas().to_numpy(),
    }
    tall_frame = build_frame(rng.poisson(2, (1_000_000, 50)))
    tall_frame.write_csv("tall.csv")
    compare_readers("tall.csv", **csv_readers)

    build_frame(rng.poisson(2, (100, 200_000))).write_csv("wide.csv")
    compare_readers(
        "wide.csv",
        polars=csv_readers["polars"],
        numpy=partial(np.loadtxt, dtype=int, delimiter=",", skiprows=1, usecols=range(1, 200_001)),
    )

    Path("subset.csv.gz").write_bytes(gzip.compress(tall_frame[:200_000].write_csv().encode(), 1))
    compare_readers("subset.csv.gz", **csv_readers)

    tall_frame.write_parquet("tall.parquet")
    compare_readers("tall.parquet", polars=lambda path: pl.read_parquet(path).drop("id").to_numpy())

    tall_frame[:10_000].write_excel("subset.xlsx")
    compare_readers("subset.xlsx", polars=lambda path: pl.read_excel(path).drop("id").to_numpy())

    pyreadstat.write_sav(tall_frame[:50_000], "subset.sav")
    compare_readers("subset.sav", pyreadstat=pyreadstat.read_sav)


def benchmark_matrices():
    counts = sp.random_array((20_000, 5000), density=0.05, format="csr", rng=rng)
    counts.data = rng.integers(1, 9, counts.nnz)
    ids = [f"s{i}" for i in range(20_000)]
    genes = [f"g{j}" for j in range(5000)]

    np.save("dense.npy", counts[:5000].toarray())
    compare_readers("dense.npy", numpy=np.load)

    sp.save_npz("sparse.npz", counts)
    compare_readers("sparse.npz", scipy=sp.load_npz)

    scipy.io.mmwrite("sparse.mtx", counts)
    compare_readers("sparse.mtx", scipy=scipy.io.mmread)

    dump_svmlight_file(counts, np.zeros(20_000), "sparse.svm")
    compare_readers("sparse.svm", sklearn=load_svmlight_file)

    adata = anndata.AnnData(counts, pd.DataFrame(index=ids), pd.DataFrame(index=genes))
    adata.write_h5ad("cells.h5ad")
    compare_readers("cells.h5ad", anndata=anndata.read_h5ad)

    Path("10x").mkdir()
    scipy.io.mmwrite("10x/matrix.mtx", counts.T)
    Path("10x/barcodes.tsv").write_text("\n".join(ids))
    Path("10x/genes.tsv").write_text("".join(f"{gene}\t{gene}\n" for gene in genes))
    compare_readers("10x", scanpy=scanpy.io.read_10x_mtx)

    with h5py.File("cells.h5", "w") as file:
        arrays = {name: getattr(counts.T, name) for name in ("data", "indices", "indptr", "shape")}
        for name, strings in {"barcodes": ids, "genes": genes, "gene_names": genes}.items():
            arrays[name] = np.array(strings, "S")
        for name, array in arrays.items():
            file.create_dataset(f"genome/{name}", data=array, compression="gzip")
    compare_readers("cells.h5", scanpy=scanpy.io.read_10x_h5)

    with h5py.File("table.biom", "w") as file:
        biom.Table(sp.csr_matrix(counts.T), genes, ids).to_hdf5(file, "benchmark")
    compare_readers("table.biom", biom=biom.load_table)


def write_vcf(path, genotypes):
    """Write `genotypes` (n_samples, n_variants) as a VCF file that has only the GT field."""
    fixed_columns = ["#CHROM", "POS", "ID", "REF", "ALT", "QUAL", "FILTER", "INFO", "FORMAT"]
    lines = [
        "##fileformat=VCFv4.2",
        "##contig=<ID=1>",
        '##FORMAT=<ID=GT,Number=1,Type=String,Description="">',
        "\t".join([*fixed_columns, *map(str, range(len(genotypes)))]),
    ]
    for position, calls in enumerate(np.array(["0/0", "0/1", "1/1"])[genotypes.T], start=1):
        lines.append(f"1\t{position}\t.\tA\tC\t.\t.\t.\tGT\t" + "\t".join(calls))
    Path(path).write_text("\n".join(lines))


def benchmark_genotypes():
    def read_bed(path):
        bed = bed_reader.open_bed(path)
        return bed.read(dtype="int8"), bed.iid, bed.sid

    def read_vcf(path):
        return np.array([variant.gt_types.copy() for variant in cyvcf2.VCF(path)])

    genotypes = rng.binomial(2, 0.3, (2000, 50_000)).astype(np.int8)
    bed_reader.to_bed("calls.bed", genotypes)
    compare_readers("calls.bed", bed_reader=read_bed)

    write_vcf("calls.vcf", genotypes[:1000, :10_000])
    compare_readers("calls.vcf", cyvcf2=read_vcf)


BENCHMARKS = {
    "tables": benchmark_tables,
    "matrices": benchmark_matrices,
    "genotypes": benchmark_genotypes,
}

if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as working_directory:
        os.chdir(working_directory)
        for name in sys.argv[1:] or BENCHMARKS:
            BENCHMARKS[name]()
