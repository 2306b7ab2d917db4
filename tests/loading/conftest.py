import pytest
from huggingface_hub import constants

from ..hub_mock import Hub, point_at


@pytest.fixture
def hub(monkeypatch, tmp_path, tiny):
    server = Hub()
    server.add("acme/tiny", tiny())
    point_at(server.url, monkeypatch)
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
    yield server
    server.release.set()
    server.shutdown()
