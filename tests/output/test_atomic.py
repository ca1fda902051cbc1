from pathlib import Path

import pytest

from radixel.output.atomic import write_files_atomically


@pytest.mark.parametrize("locked_name", "abc")
def test_write_files_atomically_rolls_back_if_a_file_is_locked(locked_name, tmp_path, monkeypatch):
    original_replace = Path.replace

    def read_directory():
        return {path.name: path.read_text() for path in tmp_path.iterdir()}

    def replace_unless_locked(source, target):
        """Simulate Windows, which cannot rename or replace an open file."""
        if locked_name in (source.name, target.name):
            raise PermissionError(13, "Access is denied")
        return original_replace(source, target)

    for name in "abc":
        (tmp_path / name).write_text("old")
    # The file "d" is new, so a rollback must delete it.
    writers = {tmp_path / name: lambda stream: stream.write(b"new") for name in "adbc"}
    with monkeypatch.context() as patch:
        patch.setattr(Path, "replace", replace_unless_locked)
        with pytest.raises(PermissionError, match=f"{locked_name} cannot be replaced.*close it"):
            write_files_atomically(writers)
    assert read_directory() == dict.fromkeys("abc", "old")
    write_files_atomically(writers)
    assert read_directory() == dict.fromkeys("abcd", "new")
