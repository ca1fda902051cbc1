import pytest
import samples

from radixel import DiscreteClustering, diagnostics

LABELS = samples.make_labels()


def test_markers_report_cluster_and_overall_means():
    values = samples.make_genotypes(LABELS)
    model = DiscreteClustering(3).fit(values)
    for marker in diagnostics.markers(model, values).top:
        column = values[:, int(marker.variable) - 1]
        assert marker.in_cluster == pytest.approx(column[model.labels_ == marker.cluster].mean())
        assert marker.overall == pytest.approx(column.mean())
