"""Export of the figures that apply to an analysis as PDF, SVG or PNG files."""

from collections.abc import Callable
from contextlib import suppress
from functools import partial
from threading import Lock
from typing import IO, TYPE_CHECKING, Any

from radixel._base.errors import InputError
from radixel._base.extras import import_optional
from radixel.describe.analysis import Analysis
from radixel.output import figures
from radixel.output.atomic import Writer

if TYPE_CHECKING:
    from matplotlib.axes import Axes

FIGURE_FORMATS = ("pdf", "svg", "png")
FIGURE_NAMES = ("taxa", "dots", "answers", "proportions", "tree", "selection")
# The font settings keep text editable. The fixed salt and the omitted dates make the files
# byte-for-byte reproducible.
_RC_PARAMS = {"pdf.fonttype": 42, "svg.fonttype": "none", "svg.hashsalt": "radixel"}
_METADATA_BY_FORMAT: dict[str, Any] = {"pdf": {"CreationDate": None}, "svg": {"Date": None}}
_MATPLOTLIB_LOCK = Lock()  # Matplotlib's rcParams and caches are shared by all threads.


def build_figure_writers(analysis: Analysis, file_format: str) -> dict[str, Writer]:
    """Draw each figure that applies to `analysis`, and return the writers by file name."""
    profiles = analysis.profiles
    model = analysis.fit.model
    admixture = analysis.admixture
    draw_functions: dict[str, Callable[[figures.AxesFactory], Axes]] = {
        "taxa": partial(figures.draw_taxa, profiles, "genus"),
        "dots": partial(figures.draw_dot_plot, profiles),
        "answers": partial(figures.draw_category_distributions, profiles),
        "tree": partial(figures.draw_tree, model),
        "selection": partial(figures.draw_selection, analysis.selection, model.n_clusters),
    }
    if admixture:
        draw_functions["proportions"] = partial(
            figures.draw_proportions, model, admixture.proportions, analysis.member_indices
        )
    writers: dict[str, Writer] = {}
    for name, draw_figure in draw_functions.items():
        with suppress(InputError):  # Raised if the figure does not apply to the data or the model.
            figure = draw_figure(_create_axes).figure
            writers[f"{name}.{file_format}"] = partial(_save_figure, figure, file_format)
    return writers


def _create_axes(width: float, height: float) -> "Axes":
    """Return the axes of a new figure of `width` by `height` inches, without using pyplot."""
    figure = import_optional("matplotlib.figure", "plot").Figure(
        (width, height), layout="constrained"
    )
    axes: Axes = figure.add_subplot()
    return axes


def _save_figure(figure: Any, file_format: str, stream: IO[bytes]) -> None:
    metadata = _METADATA_BY_FORMAT.get(file_format)
    with _MATPLOTLIB_LOCK, import_optional("matplotlib", "plot").rc_context(_RC_PARAMS):
        figure.savefig(stream, format=file_format, dpi=200, metadata=metadata)
