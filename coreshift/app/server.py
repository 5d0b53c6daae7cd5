"""`serve`: a warm model over HTTP. It takes an image's bytes, never a path."""

import asyncio
import ipaddress
import socket
from collections.abc import AsyncIterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager
from importlib.metadata import version
from pathlib import Path
from typing import Annotated, Any

import fastapi_offline
import uvicorn
from fastapi import FastAPI, HTTPException, Query, Request
from fastapi.middleware.trustedhost import TrustedHostMiddleware
from fastapi.responses import FileResponse
from fastapi.staticfiles import StaticFiles
from pydantic import BaseModel, Field
from starlette.requests import ClientDisconnect

from coreshift.images.formats.raster import UnreadableImageError
from coreshift.images.inputs import Named
from coreshift.trainer.calibration.drift import Drift
from coreshift.trainer.embedding.given import Tiled, embed, tile
from coreshift.trainer.inference.prediction import DriftMonitor, Prediction, predict_embedded
from coreshift.trainer.model import Model

MOST_BYTES = 100 * 2**20  # of one upload
MOST_REQUESTS = 32  # at once; more are told to come back
UPLOAD_SECONDS = 60
DECODING_THREADS = 2  # an image at the decoder's limit takes about a gigabyte
DRIFT_WINDOW = 64  # images
MAP_SIDE = 256  # the longer side of a map in JSON, at most
DOCUMENTATION = Path(__file__).with_name("server_docs.html")
SWAGGER_UI = Path(fastapi_offline.__file__).with_name("static")
IMAGE_BODY = {
    "required": True,
    "content": {"application/octet-stream": {"schema": {"type": "string", "format": "binary"}}},
}
REFUSALS: dict[int | str, dict[str, Any]] = {
    408: {"description": f"The upload took over {UPLOAD_SECONDS} seconds"},
    413: {"description": f"The upload is over {MOST_BYTES // 2**20} MiB"},
    415: {"description": "The body is a form, not the image itself"},
    422: {"description": "The image cannot be read"},
    503: {"description": f"{MOST_REQUESTS} requests are already being served"},
}


class Result(BaseModel):
    score: float = Field(description="Higher is more novel")
    p_value: float | None = Field(description="The chance that a normal image scores as high")
    novel: bool | None
    threshold: float | None
    boxes: list[tuple[int, int, int, int]] = Field(description="Left, top, right and bottom of each flaw, in pixels")
    map: list[list[float]] | None = Field(description="Rows of the raw map, if asked for")
    map_step: int | None = Field(description="The map holds every so-manyth pixel of the image")
    pixel_threshold: float | None
    drift: Drift | None = Field(description=f"Set if far too many of the last {DRIFT_WINDOW} images were flagged")


class Health(BaseModel):
    status: str = "ok"
    detector: str
    false_alarm_rate: float
    threshold: float | None
    drift: Drift | None


class Batcher:
    """Scores on one thread. Images that arrive while it is busy make the next batch."""

    def __init__(self, model: Model) -> None:
        self.model = model
        self.monitor = DriftMonitor(model, DRIFT_WINDOW)
        self.drift: Drift | None = None
        self.queue: asyncio.Queue[tuple[Tiled, bool, asyncio.Future[Result]]] = asyncio.Queue()
        self.thread = ThreadPoolExecutor(1)

    async def score(self, image: Tiled, with_map: bool) -> Result:
        answer: asyncio.Future[Result] = asyncio.get_running_loop().create_future()
        self.queue.put_nowait((image, with_map, answer))
        return await answer

    async def run(self) -> None:
        while True:
            waiting = [await self.queue.get()]
            waiting += [self.queue.get_nowait() for _ in range(self.queue.qsize())]
            images, with_maps, answers = zip(*waiting, strict=True)
            work = asyncio.get_running_loop().run_in_executor(self.thread, self._score, images, with_maps)
            await asyncio.wait([work])
            for index, answer in enumerate(answers):
                if answer.cancelled():
                    continue
                if error := work.exception():
                    answer.set_exception(error)
                else:
                    answer.set_result(work.result()[index])

    def _score(self, images: tuple[Tiled, ...], with_maps: tuple[bool, ...]) -> list[Result]:
        embedded = embed(self.model.embedder, images, self.model.card.preprocessing.size)
        scored = self.monitor.watch(predict_embedded(self.model, embedded, with_maps=True))
        results = [self._result(each, with_map) for (_, each), with_map in zip(scored, with_maps, strict=True)]
        self.drift = self.monitor.verdict()
        return [result.model_copy(update={"drift": self.drift}) for result in results]

    def _result(self, prediction: Prediction, with_map: bool) -> Result:
        assert prediction.map is not None
        step = 1 + (max(prediction.map.shape) - 1) // MAP_SIDE
        return Result(
            score=prediction.score,
            p_value=prediction.p_value,
            novel=prediction.novel,
            threshold=self.model.threshold,
            boxes=list(prediction.boxes),
            map=prediction.map[::step, ::step].tolist() if with_map else None,
            map_step=step if with_map else None,
            pixel_threshold=prediction.pixel_threshold,
            drift=None,
        )


def make_app(model: Model) -> FastAPI:
    """The ASGI application, with its documentation at /docs."""
    batcher = Batcher(model)
    decoders = ThreadPoolExecutor(DECODING_THREADS)
    places = asyncio.Semaphore(MOST_REQUESTS)

    @asynccontextmanager
    async def lifespan(_: FastAPI) -> AsyncIterator[None]:
        scoring = asyncio.create_task(batcher.run())
        yield
        scoring.cancel()

    # FastAPI's own documentation page loads Swagger UI from another host.
    app = FastAPI(title="coreshift", version=version("coreshift"), lifespan=lifespan, docs=None)
    app.mount("/swagger", StaticFiles(directory=SWAGGER_UI))

    @app.get("/docs", include_in_schema=False)
    async def documentation() -> FileResponse:
        return FileResponse(DOCUMENTATION)

    @app.get("/health")
    async def health() -> Health:
        """Whether the model is ready, and whether its recent images have drifted."""
        card = model.card
        return Health(
            detector=card.detector,
            false_alarm_rate=card.false_alarm_rate,
            threshold=model.threshold,
            drift=batcher.drift,
        )

    @app.post("/predict", openapi_extra={"requestBody": IMAGE_BODY}, responses=REFUSALS)
    async def predict(request: Request, with_map: Annotated[bool, Query(alias="map")] = False) -> Result:
        """Score the image file that is the request's body."""
        if places.locked():
            raise HTTPException(503, REFUSALS[503]["description"], {"Retry-After": "1"})
        async with places:
            upload = Named("upload", await _read_body(request))
            try:
                image = await asyncio.get_running_loop().run_in_executor(
                    decoders, tile, upload, model.card.preprocessing
                )
            except UnreadableImageError as error:
                raise HTTPException(422, f"The image cannot be read: {error}") from None
            return await batcher.score(image, with_map)

    return app


def serve(model: Model, host: str = "127.0.0.1", port: int = 8000) -> None:
    """Serve until interrupted."""
    app = make_app(model)
    family, *_, address = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)[0]
    with socket.create_server(address, family=family) as listener:
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # or a kept connection's answers wait 40 ms
        bound, port = listener.getsockname()[:2]
        name = f"[{bound}]" if family == socket.AF_INET6 else bound
        if ipaddress.ip_address(bound).is_loopback:  # a web page must not reach it under a name of the page's own
            app.add_middleware(TrustedHostMiddleware, allowed_hosts=["localhost", host, name])
        print(f"Serving on http://{name}:{port}, with its documentation at /docs. Ctrl-C stops it.", flush=True)
        uvicorn.Server(uvicorn.Config(app, log_level="warning")).run([listener])


async def _read_body(request: Request) -> bytes:
    def refusal(status: int) -> HTTPException:
        return HTTPException(status, REFUSALS[status]["description"])

    if request.headers.get("content-type", "").startswith("multipart/"):
        raise refusal(415)
    if int(request.headers.get("content-length", 0)) > MOST_BYTES:
        raise refusal(413)
    body = bytearray()
    try:
        async with asyncio.timeout(UPLOAD_SECONDS):
            async for chunk in request.stream():
                body += chunk
                if len(body) > MOST_BYTES:
                    raise refusal(413)
    except TimeoutError, ClientDisconnect:
        raise refusal(408) from None
    return bytes(body)
