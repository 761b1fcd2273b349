"""`gpuboost serve`: MLflow's scoring protocol over HTTP, following a registry alias."""

import logging
import threading
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import NamedTuple

import mlflow
from starlette.applications import Starlette
from starlette.concurrency import run_in_threadpool
from starlette.requests import Request
from starlette.responses import PlainTextResponse, Response
from starlette.routing import Route

from gpuboost.registry import protocol, versions
from gpuboost.registry.scorer import Scorer
from gpuboost.urls import without_secrets

log = logging.getLogger(__name__)


class Loaded(NamedTuple):
    scorer: Scorer
    version: str | None  # None for a model that is not registered


class Follower:
    """Holds the model that `source` names. A new version takes over only once it has loaded and scored a row."""

    def __init__(self, source: str) -> None:
        self.source = source
        self.current = self._load(source)
        self._complaint = ""

    def follow(self, seconds: float, stop: threading.Event) -> None:
        while self.current.version is not None and not stop.wait(seconds):
            self.refresh()

    def refresh(self) -> None:
        try:
            uri, version = versions.pin(self.source)
            if version != self.current.version:
                self.current = self._load(uri)
                log.info("now serving version %s", version)
            self._complaint = ""
        except Exception as error:  # whatever is wrong with the store or the new version, the old one still works
            complaint = without_secrets(str(error))
            if complaint != self._complaint:
                log.warning("still serving version %s: %s", self.current.version, complaint)
            self._complaint = complaint

    @staticmethod
    def _load(source: str) -> Loaded:
        model, version = versions.open_model(source)
        scorer = Scorer(model)
        scorer.warm_up()
        return Loaded(scorer, version)


def application(source: str, *, poll_seconds: float, max_bytes: int) -> Starlette:
    """An ASGI application that serves `source`: a model file, a model folder or an MLflow URI."""
    follower = Follower(source)

    @asynccontextmanager
    async def lifespan(app: Starlette) -> AsyncIterator[None]:
        stop = threading.Event()
        threading.Thread(target=follower.follow, args=(poll_seconds, stop), daemon=True).start()
        yield
        stop.set()

    async def invocations(request: Request) -> Response:
        body = await _read_body(request, max_bytes)
        scorer, version = follower.current
        if body is None:
            reply = protocol.refusal(413, f"the body is over the limit of {max_bytes:,} bytes; send fewer rows")
        else:
            content_type = request.headers.get("content-type")
            reply = await run_in_threadpool(protocol.invoke, scorer, body, content_type, model_version=version)
        headers = {"X-Model-Version": version} if version else None
        return Response(reply.response, reply.status, headers, reply.mimetype)

    routes = [
        Route("/invocations", invocations, methods=["POST"]),
        Route("/ping", PlainTextResponse("\n"), methods=["GET"]),
        Route("/health", PlainTextResponse("\n"), methods=["GET"]),
        Route("/version", PlainTextResponse(mlflow.__version__), methods=["GET"]),
    ]
    return Starlette(routes=routes, lifespan=lifespan)


async def _read_body(request: Request, limit: int) -> bytes | None:
    """The body, or None as soon as it is known to be over `limit`."""
    if int(request.headers.get("content-length", 0)) > limit:
        return None
    body = bytearray()
    async for chunk in request.stream():
        body += chunk
        if len(body) > limit:
            return None
    return bytes(body)
