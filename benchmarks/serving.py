"""Start `coreshift serve`, post each JPEG file under a folder to it, and stop it: MODEL FOLDER"""

import socket
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

import httpx

SERVER_SECONDS = 60  # to start


@contextmanager
def served(model: str, device: str = "auto") -> Iterator[Callable[[Path], object]]:
    """A function that has a server of this model score a file."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    with subprocess.Popen(["coreshift", "serve", model, "--port", str(port), "--device", device]) as server:
        try:
            _wait_for(port)
            with httpx.Client(base_url=f"http://127.0.0.1:{port}", trust_env=False) as client:
                yield lambda file: client.post("/predict", content=file.read_bytes()).raise_for_status()
        finally:
            server.terminate()


def _wait_for(port: int) -> None:
    for _ in range(SERVER_SECONDS):
        with socket.socket() as probe:
            if probe.connect_ex(("127.0.0.1", port)) == 0:
                return
        time.sleep(1)


def main() -> None:
    model, folder = sys.argv[1:]
    with served(model) as post:
        for file in Path(folder).rglob("*.jpg"):
            post(file)


if __name__ == "__main__":
    main()
