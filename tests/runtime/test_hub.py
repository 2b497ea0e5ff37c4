"""Downloads through the real huggingface_hub, from a hub on loopback."""

import hashlib
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import huggingface_hub
import pytest
from huggingface_hub import constants, file_download

from vox8.errors import LoadError
from vox8.loading.folder import find_folder

FILES = ("config.json", "model.safetensors", "audiovae.pth")


class Hub(BaseHTTPRequestHandler):
    def do_GET(self):
        name, commit = self.path.rpartition("/")[2], self.server.commit
        listing = {"id": "a/b", "sha": commit, "siblings": [{"rfilename": file} for file in self.server.files]}
        body = json.dumps(listing).encode() if self.path.startswith("/api/") else (commit + name).encode()
        self.send_response(404 if name in self.server.broken else 200)
        headers = {"ETag": hashlib.sha256(body).hexdigest(), "X-Repo-Commit": commit, "Content-Length": len(body)}
        for header in headers.items():
            self.send_header(*header)
        self.end_headers()
        self.wfile.write(body if self.command == "GET" else b"")

    do_HEAD = do_GET


@pytest.fixture
def hub(tmp_path, monkeypatch):
    with ThreadingHTTPServer(("127.0.0.1", 0), Hub) as server:
        server.commit, server.files, server.broken = "1" * 40, FILES, ()
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        endpoint = f"http://127.0.0.1:{server.server_port}"
        monkeypatch.setattr(constants, "ENDPOINT", endpoint)
        monkeypatch.setattr(file_download, "HUGGINGFACE_CO_URL_TEMPLATE", endpoint + "/{repo_id}/{revision}/{filename}")
        monkeypatch.setattr(huggingface_hub.hf_api.api, "endpoint", endpoint)
        monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path))
        yield server
        server.shutdown()


def offline(hub):
    hub.broken = ("b", "main", *FILES)


def test_a_download_works_where_the_image_asks_for_hf_transfer(hub, monkeypatch):
    monkeypatch.setattr(constants, "HF_HUB_ENABLE_HF_TRANSFER", True)
    assert (find_folder("a/b") / "model.safetensors").read_text() == "1" * 40 + "model.safetensors"


@pytest.mark.parametrize("first_download", [find_folder, huggingface_hub.snapshot_download])
def test_a_broken_update_leaves_the_whole_revision_in_use(hub, first_download):
    first_download("a/b")
    hub.commit, hub.files, hub.broken = "2" * 40, ("added.json", *FILES), ("model.safetensors",)
    if first_download is not find_folder:
        hub.files = FILES
    assert find_folder("a/b").name == "1" * 40
    offline(hub)
    assert find_folder("a/b").name == "1" * 40


@pytest.mark.parametrize(("update", "files"), [(find_folder, FILES[:2]), (huggingface_hub.snapshot_download, FILES)])
def test_a_whole_update_is_used_offline(hub, update, files):
    find_folder("a/b")
    hub.commit, hub.files = "2" * 40, files
    update("a/b")
    offline(hub)
    assert find_folder("a/b").name == "2" * 40


def test_with_nothing_cached_the_failure_is_named(hub):
    offline(hub)
    with pytest.raises(LoadError, match="could not be downloaded"):
        find_folder("a/b")
