import pytest


@pytest.fixture
def write(tmp_path):
    """Saves text or bytes, untouched, under a name in the test's folder."""

    def save(name, content):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    return save
