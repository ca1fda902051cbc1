import matplotlib
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
import samples
from crossed_factors import make_crossed_counts

import radixel

matplotlib.use("agg")
LABELS = samples.make_labels(90)


def test_exploratory_plots_match_the_fit_and_render():
    frame = pd.DataFrame(samples.make_counts(LABELS), columns=[str(1940 + j) for j in range(80)])
    model = radixel.DiscreteClustering().fit(frame)
    scatter_ax = radixel.plot.scatter(model, color=["$a", "_b"] * 45)
    assert len(scatter_ax.collections[0].get_offsets()) == 90
    bar_heights = [bar.get_height() for bar in radixel.plot.sizes(model).patches]
    assert bar_heights == list(np.bincount(LABELS))
    assert radixel.plot.markers(model, frame).images[0].get_array().shape[1] == 3
    assert radixel.plot.curves(model, frame).lines[0].get_ydata().sum() == pytest.approx(100)
    cluster_counts, evidence = radixel.plot.evidence(model).lines[0].get_data()
    assert cluster_counts[np.argmax(evidence)] == 3
    for figure_number in plt.get_fignums():
        plt.figure(figure_number).canvas.draw()
    plt.close("all")


def test_proportions_plot_stacks_to_one():
    values = samples.make_genotypes(samples.make_labels(90, 3))
    ax = radixel.plot.proportions(radixel.DiscreteClustering(3).fit(values), values)
    upper_edges = [area.get_paths()[0].vertices[:, 1].max() for area in ax.collections[:3]]
    assert len(ax.get_legend().texts) == 3
    assert round(upper_edges[-1], 6) == 1


def test_publication_plots_match_the_fit():
    counts = samples.make_counts(LABELS)
    responses = samples.make_survey_responses(LABELS)
    model = radixel.DiscreteClustering().fit(counts)
    bar_heights = [bar.get_height() for bar in radixel.plot.taxa(model, counts).patches]
    np.testing.assert_allclose(np.reshape(bar_heights, (-1, 3)).sum(axis=0), 100)
    dots_ax = radixel.plot.dots(model.named({0: "gut"}), counts)
    assert dots_ax.get_xticklabels()[0].get_text() == "0 gut"
    assert len(radixel.plot.tree(model).get_xticks()) == model.levels_[-1]
    with pytest.raises(radixel.InputError, match="nominal"):
        radixel.plot.answers(model, counts)
    answers_ax = radixel.plot.answers(radixel.DiscreteClustering(3).fit(responses), responses)
    assert sum(bar.get_width() for bar in answers_ax.patches) == pytest.approx(300)
    plt.close("all")


def test_selection_plot_has_one_panel_per_criterion():
    counts = samples.make_counts(LABELS)
    model = radixel.DiscreteClustering().fit(counts)
    criteria = radixel.diagnostics.compare_levels(model, counts)
    figure = radixel.plot.selection(model, counts).figure
    figure.canvas.draw()
    for panel, name in zip(figure.axes, criteria.columns[1:6], strict=True):
        curve, selected_line = panel.lines
        np.testing.assert_array_equal(curve.get_data(), [model.levels_, criteria[name]])
        assert selected_line.get_xdata() == [3, 3]
    kmeans = radixel.DiscreteClustering(3, clusterer="kmeans").fit(counts)
    with pytest.raises(radixel.InputError, match=r"2 levels.*\[3\]"):
        radixel.plot.selection(kmeans, counts)
    plt.close("all")


def test_tree_plot_colors_each_leaf_by_its_majority_cluster():
    model = radixel.DiscreteClustering(3).fit(make_crossed_counts())
    leaves = model.cut(model.levels_[-1]).labels_
    expected = pd.crosstab(leaves, model.labels_).idxmax(axis=1)
    ax = radixel.plot.tree(model)
    leaf_order = np.array([int(label.get_text()) for label in ax.get_xticklabels()])
    for k, points in enumerate(ax.collections):
        positions = np.asarray(points.get_offsets()[:, 0], int)
        assert sorted(leaf_order[positions]) == expected.index[expected == k].tolist()
    plt.close("all")
