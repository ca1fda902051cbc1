import pandas as pd
import pytest

from radixel import read


@pytest.fixture
def write_file(tmp_path):
    """Return a function that writes a frame, string or bytes to a file and returns its path."""

    def write_content(content, name="table.csv", **csv_options):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        if isinstance(content, pd.DataFrame):
            content = content.to_csv(**{"index": False} | csv_options)
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    return write_content


@pytest.fixture
def parse_content(write_file):
    """Return a function that writes content to a file and passes the file to `radixel.read`."""
    return lambda content, name="table.csv", **options: read(write_file(content, name), **options)
