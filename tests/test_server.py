"""`coreshift serve`, as a real process on loopback."""

import asyncio
import re
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from importlib.metadata import version

import httpx
import numpy as np
import pytest
from pictures import fill_shapes, picture, save

from coreshift import Detector
from coreshift.app import server
from coreshift.images.inputs import Named
from coreshift.trainer.embedding.encode import Embedder
from coreshift.trainer.embedding.given import tile


@pytest.fixture(scope="module")
def client(original):
    command = [sys.executable, "-P", "-m", "coreshift", "serve", str(original), "--port", "0"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            address = re.search(r"http://127\.0\.0\.1:\d+", process.stdout.readline())[0]
            with httpx.Client(base_url=address, trust_env=False, timeout=30) as opened:
                yield opened
        finally:
            process.terminate()


def start_upload(client, length):
    connection = socket.create_connection((client.base_url.host, client.base_url.port), timeout=10)
    headers = f"Host: localhost\r\nContent-Length: {length}\r\nExpect: 100-continue"
    connection.sendall(f"POST /predict HTTP/1.1\r\n{headers}\r\n\r\n".encode())
    return connection


def test_concurrent_clients_get_predicts_results_beside_damaged_uploads(client, model):
    files = [*fill_shapes("a", 20, start=100), save("long.png", picture(0, (600, 70)))]
    bodies = [file.read_bytes() for file in files] + [b"", files[0].read_bytes()[:90], str(files[0].resolve()).encode()]
    with ThreadPoolExecutor(8) as pool:
        answers = list(pool.map(lambda body: client.post("/predict?map=true", content=body), bodies))
    assert [answer.status_code for answer in answers] == [200] * 21 + [422] * 3
    for answer, expected in zip(answers, Detector.load("model").inspect(files), strict=False):
        found = answer.json()
        assert found["score"] == pytest.approx(expected.score, rel=1e-3)
        assert (found["novel"], found["p_value"]) == (expected.novel, expected.p_value)
        np.testing.assert_allclose(found["map"], expected.map[:: found["map_step"], :: found["map_step"]], atol=0.01)


def test_drift_is_part_of_the_result(client, here):
    for file in fill_shapes("site", server.DRIFT_WINDOW, ground=(20, 90, 160)):
        answer = client.post("/predict", content=file.read_bytes())
    assert answer.json()["drift"]["cause"] == client.get("/health").json()["drift"]["cause"] == "style"


def test_oversized_uploads_and_overload_are_refused_without_waiting_for_the_body(client):
    with start_upload(client, server.MOST_BYTES + 1) as connection:
        assert b" 413 " in connection.recv(100)
    endless = (bytes(2**20) for _ in range(server.MOST_BYTES // 2**20 + 2))
    assert client.post("/predict", content=endless).status_code == 413
    with ExitStack() as stack:
        for _ in range(server.MOST_REQUESTS):
            connection = stack.enter_context(start_upload(client, 10))
            assert b" 100 " in connection.recv(100)  # the server asks for the body once the upload has a place
        assert client.get("/health").status_code == 200
        assert client.post("/predict", content=b"x").status_code == 503
    assert 422 in (client.post("/predict", content=b"x").status_code for _ in range(50))


def test_the_documentation_needs_no_other_host_and_other_names_are_refused(client):
    page = client.get("/docs").text
    assert "://" not in page
    assert [client.get(path).status_code for path in re.findall(r'(?:src|href)="(.*?)"', page)] == [200] * 3
    assert client.get("/health", headers={"Host": "example.org"}).status_code == 400


def test_the_documentation_lists_the_routes_in_a_browser(client, page):
    hosts = set()
    page.on("request", lambda request: hosts.add(httpx.URL(request.url).host))
    page.goto(str(client.base_url.join("/docs")))
    routes = page.locator(".opblock-summary-path")
    routes.first.wait_for()
    assert routes.all_text_contents() == ["/health", "/predict"]
    assert hosts == {"127.0.0.1"}


def test_waiting_requests_share_a_batch(model, monkeypatch):
    loaded, sizes, encode = Detector.load("model").model_, [], Embedder.encode
    monkeypatch.setattr(Embedder, "encode", lambda self, tiles: sizes.append(len(tiles)) or encode(self, tiles))

    async def five_at_once():
        batcher = server.Batcher(loaded)
        scoring = asyncio.create_task(batcher.run())
        images = (tile(Named("", picture(seed)), loaded.card.preprocessing) for seed in range(5))
        await asyncio.gather(*(batcher.score(image, False) for image in images))
        scoring.cancel()

    asyncio.run(five_at_once())
    assert sizes == [5]


@pytest.mark.filterwarnings("error::UserWarning")
def test_the_server_starts_without_warnings_and_names_the_products_version(model):
    assert server.make_app(Detector.load(model).model_).openapi()["info"]["version"] == version("coreshift")


def test_answers_are_not_held_back_to_fill_a_packet(model, monkeypatch):
    options = []

    def accept_one(_, listeners):
        with socket.create_connection(listeners[0].getsockname()), listeners[0].accept()[0] as connection:
            options.append(bool(connection.getsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY)))

    monkeypatch.setattr(server.uvicorn.Server, "run", accept_one)
    Detector.load(model).serve(port=0)
    assert options == [True]
