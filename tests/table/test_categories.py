import numpy as np
import pandas as pd
import pytest
import samples
from numpy.testing import assert_array_equal
from sklearn.metrics import adjusted_rand_score

from radixel import AdaptiveCompressor, DiscreteClustering, InputError

LABELS = samples.make_labels(400, 4)


def test_nominal_kind_accepts_arbitrary_codes_and_treats_unseen_codes_as_missing():
    values = np.array([905, 3, 77, 12_000])[samples.make_survey_responses(LABELS)].astype(float)
    model = DiscreteClustering(kind="nominal").fit(values)
    assert adjusted_rand_score(LABELS, model.labels_) > 0.97
    unseen_rows, missing_rows = values[:9].copy(), values[:9].copy()
    unseen_rows[:, :4] = 4
    missing_rows[:, :4] = np.nan
    assert_array_equal(model.predict_proba(unseen_rows), model.predict_proba(missing_rows))


def test_predict_matches_categories_across_dtypes():
    frame = pd.DataFrame(samples.make_genotypes(LABELS) > 1).add_prefix("q")
    model = DiscreteClustering().fit(frame.astype("category"))
    for converted in (frame, frame.astype(str), frame.astype(float).astype(str)):
        assert_array_equal(model.predict(converted), model.labels_)
    assert_array_equal(model.transform(frame[:1] + 7), model.transform(frame[:1] * np.nan))


def test_missing_values_apply_to_categorical_columns():
    responses = pd.DataFrame(samples.make_survey_responses(LABELS))
    coded_frame = responses.replace(3, 99).astype("category")
    nan_frame = coded_frame.apply(lambda column: column.cat.remove_categories(99))
    actual = AdaptiveCompressor(missing_values=99).fit_transform(coded_frame)
    assert_array_equal(actual, AdaptiveCompressor().fit_transform(nan_frame))


def test_integer_column_labels_are_treated_as_names():
    frame = pd.DataFrame(samples.make_counts(LABELS), columns=range(1940, 2020))
    model = DiscreteClustering(kind={1941: "ordinal"}).fit(frame)
    assert list(model.kinds_[:2]) == ["counts", "ordinal"]
    with pytest.raises(InputError, match="same order"):  # scikit-learn's wording
        model.predict(frame.iloc[:, ::-1])
    with pytest.raises(InputError, match=r"binary.*ordinal"):
        DiscreteClustering(kind="binary").fit(frame)
