import ingraft
import pytest


@pytest.fixture(autouse=True)
def isolate_environment(tmp_path, monkeypatch):
    """Every test runs in an empty directory, with no data set available."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("INGRAFT_DATA", str(tmp_path / "data"))
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))


@pytest.fixture(scope="session")
def graph():
    return ingraft.generate(nodes=300, classes=3, features=60, words=10)
