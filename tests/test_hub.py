"""Fetching weights, from a hub on loopback."""

import os
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest

FETCH = """
from huggingface_hub import constants
from coreshift.config.images import Backbone
from coreshift.nn.backbones import Network

Network(Backbone(backbone="test_resnet", size=64), pretrained=True)
print(constants.HF_HUB_DISABLE_TELEMETRY, constants.HF_HUB_ETAG_TIMEOUT)
"""
FOREVER = str(10**9)  # seconds


@pytest.fixture
def hub(tiny_weights):
    """The address of a hub that answers everything with one network's weights, and the requests that it got."""
    weights, requests = Path(tiny_weights["test_resnet"]).read_bytes(), []

    class Handler(BaseHTTPRequestHandler):
        def do_HEAD(self):
            requests.append((self.path, self.headers["User-Agent"]))
            self.send_response(200)
            for name, value in {"ETag": "a" * 64, "X-Repo-Commit": "b" * 40, "Content-Length": len(weights)}.items():
                self.send_header(name, str(value))
            self.end_headers()

        def do_GET(self):
            self.do_HEAD()
            self.wfile.write(weights)

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever).start()
        yield f"http://127.0.0.1:{server.server_port}", requests
        server.shutdown()


def test_python_asks_only_for_the_weights_however_long_it_may_wait(hub, tmp_path):
    address, requests = hub
    settings = {
        "HF_ENDPOINT": address,
        "HF_HOME": str(tmp_path),
        "HF_HUB_ETAG_TIMEOUT": FOREVER,
        "HF_HUB_DOWNLOAD_TIMEOUT": FOREVER,
    }
    usual = {name: value for name, value in os.environ.items() if not name.startswith("HF_")}
    done = subprocess.run([sys.executable, "-c", FETCH], env=usual | settings, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert {Path(path).name for path, _ in requests} == {"model.safetensors"}
    assert not any("torch/" in agent for _, agent in requests)
    assert done.stdout.split() == ["False", FOREVER]
