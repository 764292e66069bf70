import hashlib
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from types import SimpleNamespace

import pytest

import fpa_bayes as fpa
from fpa_bayes.datasets import release
from fpa_bayes.datasets.downloads import source

NAME = "s2/model/row.csv"
CONTENT = b"position,outcome\n3,A\n"


@pytest.fixture
def mirror(tmp_path, monkeypatch):
    """A server on this machine with a release of one file, and the options that point to it."""
    hashes = tmp_path / "hashes.txt"
    hashes.write_text(f"{NAME} sha256:{hashlib.sha256(CONTENT).hexdigest()}\n")
    monkeypatch.setattr(release, "_HASHES", hashes)
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    state = SimpleNamespace(status=200, content=CONTENT, requests=[], cache=tmp_path / "cache")

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            state.requests.append(self.path)
            self.send_response(state.status)
            self.end_headers()
            self.wfile.write(state.content)

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        state.options = {"cache": state.cache, "url": f"http://127.0.0.1:{server.server_port}/data"}
        yield state
        server.shutdown()


def test_a_file_is_downloaded_once(mirror):
    assert fpa.datasets.fetch(NAME, **mirror.options).read_bytes() == CONTENT
    assert fpa.datasets.load(NAME, **mirror.options)["position"].values.tolist() == [3]
    assert mirror.requests == [f"/data/{NAME}"]


def test_a_damaged_copy_in_the_cache_is_replaced(mirror):
    fpa.datasets.fetch(NAME, **mirror.options).write_bytes(b"damaged")
    assert fpa.datasets.fetch(NAME, **mirror.options).read_bytes() == CONTENT


@pytest.mark.parametrize(
    ("status", "content", "message"), [(200, b"something else", "SHA256 hash"), (404, b"", "404")]
)
def test_a_wrong_download_is_refused_and_not_kept(mirror, status, content, message):
    mirror.status, mirror.content = status, content
    with pytest.raises(fpa.FpaError, match=f"could not download {NAME}.*{message}"):
        fpa.datasets.fetch(NAME, **mirror.options)
    assert not [path for path in mirror.cache.rglob("*") if path.is_file()]


def test_an_unknown_name_is_not_asked_for(mirror):
    with pytest.raises(fpa.FpaError, match="the release has no file"):
        fpa.datasets.fetch("../row.csv", **mirror.options)
    assert not mirror.requests


def test_the_release_lists_both_models():
    names = fpa.datasets.files()
    assert len(names) == 203
    assert {"s200/llama/row039.json.gz", "s200/deepseek/row099.json.gz"} < set(names)


def test_the_hashes_are_the_authors(shared):
    sums = (shared / "data/forking-fast/SHA256SUMS").read_text().splitlines()
    expected = {name: f"sha256:{digest}" for digest, name in map(str.split, sums)}
    assert source(release._HASHES, None, release.URL).registry == expected
