"""`t2igan serve`: who may connect, and what they may send."""

import ipaddress
import os
import secrets
import socket
import sys
from collections.abc import Awaitable, Callable, Sequence
from pathlib import Path
from typing import Annotated

import uvicorn
from fastapi import Depends, FastAPI, HTTPException, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import HTMLResponse, JSONResponse
from fastapi.security import HTTPAuthorizationCredentials, HTTPBearer

import t2igan
from t2igan.cluster.errors import USER_ERRORS, RunError
from t2igan.cluster.run import hub
from t2igan.cluster.run.directory import Run
from t2igan.pages import render
from t2igan.serve.endpoints import endpoints
from t2igan.serve.messages import in_plain_words

MAX_REQUEST_BYTES = 2**18
MIN_TOKEN_CHARACTERS = 16


def serve(
    model: str, data: str | None, host: str, port: int, plugins: Sequence[Path] = (), precision: str = "fp32"
) -> None:
    token = os.environ.get("T2IGAN_TOKEN", "")
    if not _is_loopback(host) and len(token) < MIN_TOKEN_CHARACTERS:
        raise RunError(
            f"Serving on {host} needs a token of at least {MIN_TOKEN_CHARACTERS} characters in T2IGAN_TOKEN, "
            "such as one from `openssl rand -hex 32`."
        )
    with socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET) as listener:
        app = build_app(model, data, token, plugins, precision)
        print(f"Serving on http://{f'[{host}]' if ':' in host else host}:{listener.getsockname()[1]}", file=sys.stderr)
        uvicorn.Server(uvicorn.Config(app, log_level="warning")).run([listener])


def build_app(location: str, data: str | None, token: str, plugins: Sequence[Path], precision: str) -> FastAPI:
    model = t2igan.load(location, plugins, precision)
    about = f"A request may have {MAX_REQUEST_BYTES >> 10} KiB."
    about += " It needs `Authorization: Bearer TOKEN`." * bool(token)
    # FastAPI's own API pages load their scripts from the internet, which many clusters cannot reach.
    app = FastAPI(title="t2igan", description=about, docs_url=None, redoc_url=None)

    def authorise(given: Annotated[HTTPAuthorizationCredentials | None, Depends(HTTPBearer(auto_error=False))]) -> None:
        if not (given and secrets.compare_digest(given.credentials.encode(), token.encode())):
            raise HTTPException(401, "The token is missing or wrong.", {"WWW-Authenticate": "Bearer"})

    app.include_router(
        endpoints(model, Run(model.path if location.startswith(hub.PREFIX) else location), data),
        dependencies=[Depends(authorise)] if token else [],
    )

    @app.get("/", include_in_schema=False)
    def playground() -> HTMLResponse:
        return HTMLResponse(render("playground", needs_token=bool(token)))

    @app.get("/docs", include_in_schema=False)
    def api_page() -> HTMLResponse:
        return HTMLResponse(render("api", schema=app.openapi(), needs_token=bool(token)))

    @app.middleware("http")
    async def guard(request: Request, answer: Callable[[Request], Awaitable[Response]]) -> Response:
        # Without a token, a web page must not get in: neither by pointing its own name at loopback, nor by a form.
        if not token and not _is_loopback(request.url.hostname or ""):
            return _refusal(403, "Without a token, this server answers only as localhost.")
        if "transfer-encoding" in request.headers:
            return _refusal(411, "A request must state its Content-Length.")
        if int(request.headers.get("content-length", 0)) > MAX_REQUEST_BYTES:
            return _refusal(413, f"A request may have at most {MAX_REQUEST_BYTES} bytes.")
        if request.method == "POST" and not request.headers.get("content-type", "").startswith("application/json"):
            return _refusal(415, "Send JSON, with Content-Type: application/json.")
        return await answer(request)

    @app.exception_handler(RequestValidationError)
    def invalid(_: Request, error: RequestValidationError) -> Response:
        return _refusal(422, in_plain_words(error.errors()[0]))

    for kind in USER_ERRORS:
        app.add_exception_handler(kind, lambda _, error: _refusal(422, str(error)))
    return app


def _refusal(status: int, detail: str) -> Response:
    return JSONResponse({"detail": detail.encode(errors="replace").decode()}, status)


def _is_loopback(host: str) -> bool:
    try:
        return host == "localhost" or ipaddress.ip_address(host).is_loopback
    except ValueError:
        return False
