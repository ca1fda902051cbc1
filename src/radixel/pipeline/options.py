"""The options of a fit. This module must not import NumPy, so that --help starts quickly."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Annotated, Any

from radixel._base.options import Option

METHODS = ("adaptive", "positional")
CLUSTERERS = ("auto", "kmeans", "mixture")

type ClusterCounts = int | Sequence[int] | str
type KindSpec = str | Sequence[str] | Mapping[Any, str]


@dataclass(frozen=True)
class FitOptions:
    """The parameters of a fit, as documented for `DiscreteClustering`."""

    n_clusters: ClusterCounts = "auto"
    method: str = "adaptive"
    n_components: int | str = "auto"
    clusterer: str = "auto"
    kind: KindSpec = "auto"


@dataclass(frozen=True)
class RowFilter:
    """The thresholds for excluding rows. Each field is also a command-line option."""

    min_total: Annotated[int | None, Option("N", "Exclude rows with a total below N.", 0)] = None
    max_missing: Annotated[
        float | None,
        Option("FRACTION", "Exclude rows with more missing, replacing the default limit.", 0, 1),
    ] = None
