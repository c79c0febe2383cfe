import mmap

import pytest

from tercet.runs import checksums


@pytest.mark.parametrize("size", [0, 1, mmap.ALLOCATIONGRANULARITY, 3 * mmap.ALLOCATIONGRANULARITY + 5])
def test_a_file_that_is_read_in_pieces_has_the_stamp_of_its_bytes(size, tmp_path, monkeypatch):
    monkeypatch.setattr(checksums, "_PIECE", mmap.ALLOCATIONGRANULARITY)
    content = bytes(at % 251 for at in range(size))
    (path := tmp_path / "file").write_bytes(content)
    assert checksums.stamp_of_file(path) == checksums.stamp_of_bytes(content)
    assert checksums.stamp_of_file(path, size - size // 3) == checksums.stamp_of_bytes(content[: size - size // 3])
