import numpy as np
import pytest
from numpy.random import default_rng
from numpy.testing import assert_array_equal
from sklearn.metrics import adjusted_rand_score

from radixel import DiscreteClustering, InputError, datasets


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("kind", ["counts", "genotypes"])
def test_batch_correction_recovers_clusters(kind):
    values, labels, batch = datasets.batched(kind=kind)
    assert adjusted_rand_score(labels, DiscreteClustering(3).fit_predict(values)) < 0.3
    model = DiscreteClustering().fit(values[:400], batch=batch[:400])
    assert adjusted_rand_score(labels, model.predict(values, batch=batch)) > 0.95
    assert_array_equal(
        model.transform(values[400:]), model.transform(values[400:], batch=["new"] * 200)
    )


def test_batch_correction_preserves_clusters_without_a_batch_effect():
    values, _, batch = datasets.batched(p=150, batch_effect=0)
    uncorrected = DiscreteClustering(3).fit(values, batch=None)
    corrected = DiscreteClustering(3).fit(values, batch=batch)
    assert adjusted_rand_score(uncorrected.labels_, corrected.labels_) > 0.97


@pytest.mark.parametrize("unconfounded_fraction", [0, 0.2])
@pytest.mark.parametrize("k", ["auto", 3])
def test_fit_warns_about_a_confounded_batch(k, unconfounded_fraction):
    values, labels, batch = datasets.batched(batch_effect=0)
    confounded_batch = np.where(default_rng(0).random(600) < unconfounded_fraction, batch, labels)
    with pytest.warns(UserWarning, match="confounded"):
        DiscreteClustering(k).fit(values, batch=confounded_batch)


def test_fit_rejects_a_batch_of_the_wrong_length():
    values, _, batch = datasets.batched(batch_effect=0)
    with pytest.raises(InputError, match=r"batch.*600.*\(599,\)"):
        DiscreteClustering().fit(values, batch=batch[1:])
