import polars as pl
import pytest

from radixel.readers.guess.roles import merged_spellings
from radixel.table.conversion import as_table
from radixel.table.schema import Schema


@pytest.mark.parametrize("variant", ["  STRONGLY\u00a0 agre\u0301e. ", "strongly agr\u00e9e"])
def test_reader_and_schema_normalize_spelling_variants_identically(variant):
    canonical = "Strongly agr\u00e9e"
    assert set(merged_spellings(pl.Series([canonical, canonical, variant]))) == {canonical}
    schema = Schema.from_table(as_table([["No"], [canonical]]))
    assert schema.conform_table(as_table([[variant], ["Maybe"]])).values[0, 0] == 1
