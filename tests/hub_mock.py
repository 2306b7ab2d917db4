"""A small stand-in for the Hugging Face Hub, on loopback, serving checkpoints from folders."""

import hashlib
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import urlsplit

import huggingface_hub
from huggingface_hub import constants

COMMIT = "c0ffee" + "0" * 34


class Hub(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.repos, self.gated, self.claimed_sizes, self.downloads = {}, set(), {}, []
        self.asked = []
        self.xet = False  # whether weights are offered through Xet, whose storage never answers here
        self.xet_asked = threading.Event()
        self.release = threading.Event()  # weights stall halfway until this is set
        self.release.set()
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def add(self, name, folder):
        self.repos[name] = {file.name: file.read_bytes() for file in Path(folder).iterdir()}
        return self.repos[name]


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        hub, parts = self.server, urlsplit(self.path).path.strip("/").split("/")
        hub.asked.append(urlsplit(self.path).path)
        asks_info = parts[:2] == ["api", "models"]
        name = "/".join(parts[2:4] if asks_info else parts[:2])
        if parts == ["xet-token"]:
            token = {"X-Xet-Access-Token": "token", "X-Xet-Token-Expiration": 2**32}
            self._send(200, b"{}", {"X-Xet-Cas-Url": f"{hub.url}/cas", **token})
        elif parts[0] == "cas":
            hub.xet_asked.set()
            hub.release.wait(30)
        elif name not in hub.repos:
            self._send(404, b"{}", {"X-Error-Code": "RepoNotFound"})
        elif asks_info:
            sizes = {file: hub.claimed_sizes.get(file, len(data)) for file, data in hub.repos[name].items()}
            tree = [
                {"type": "file", "path": file, "size": size, "oid": COMMIT} for file, size in sizes.items()
            ]
            siblings = [{"rfilename": file, "size": size} for file, size in sizes.items()]
            self._send(
                200,
                json.dumps(
                    tree if "tree" in parts else {"id": name, "sha": COMMIT, "siblings": siblings}
                ).encode(),
            )
        elif name in hub.gated:
            self._send(403, b"{}", {"X-Error-Code": "GatedRepo"})
        else:
            data = hub.repos[name][parts[-1]]
            if self.command == "GET":
                hub.downloads.append(parts[-1])
            headers = {"ETag": hashlib.sha256(data).hexdigest(), "X-Repo-Commit": COMMIT}
            if hub.xet and parts[-1].endswith(".safetensors"):
                headers |= {"X-Xet-Hash": headers["ETag"], "X-Xet-Refresh-Route": f"{hub.url}/xet-token"}
            if self.command == "HEAD":
                headers["Content-Length"] = hub.claimed_sizes.get(parts[-1], len(data))
            self._send(200, data, headers)

    do_HEAD = do_GET

    def _send(self, status, body, headers=None):
        self.send_response(status)
        for name, value in {"Content-Length": len(body), **(headers or {})}.items():
            self.send_header(name, str(value))
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body[: len(body) // 2])
            if self.path.endswith(".safetensors"):
                self.server.release.wait(30)
            self.wfile.write(body[len(body) // 2 :])

    def log_message(self, *_):
        pass


def point_at(url, monkeypatch):
    monkeypatch.setattr(constants, "ENDPOINT", url)
    monkeypatch.setattr(
        constants, "HUGGINGFACE_CO_URL_TEMPLATE", url + "/{repo_id}/resolve/{revision}/{filename}"
    )
    monkeypatch.setattr(huggingface_hub.hf_api.api, "endpoint", url)
