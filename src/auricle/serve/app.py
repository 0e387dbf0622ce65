"""The ASGI application: the page, the routes and their error replies."""

import sqlite3
from importlib.metadata import version
from pathlib import Path

from fastapi import FastAPI, Request
from fastapi.exceptions import RequestValidationError
from fastapi.responses import FileResponse, JSONResponse
from fastapi.staticfiles import StaticFiles

from auricle.core.errors import AuricleError
from auricle.core.settings import get_validation_message
from auricle.serve.routes import events, monitoring, settings
from auricle.serve.security import SecurityMiddleware
from auricle.serve.service import Service

STATIC_DIRECTORY = Path(__file__).with_name("static")


def create_app(service: Service, token: str) -> SecurityMiddleware:
    app = FastAPI(title="auricle", version=version("auricle"), docs_url=None, redoc_url=None)  # Those load from a CDN.
    app.state.service = service
    for module in events, settings, monitoring:
        app.include_router(module.router)
    app.add_api_route("/", lambda: FileResponse(STATIC_DIRECTORY / "index.html"), include_in_schema=False)
    app.mount("/static", StaticFiles(directory=STATIC_DIRECTORY, check_dir=False))
    for error_type in RequestValidationError, AuricleError, sqlite3.OperationalError:
        app.add_exception_handler(error_type, _create_error_reply)
    return SecurityMiddleware(app, token)


def _create_error_reply(_request: Request, error: Exception) -> JSONResponse:
    if isinstance(error, RequestValidationError):  # The default reply repeats the input, which may hold a password.
        details = error.errors()[0]
        name = ascii(details["loc"][-1]).strip("'")
        return JSONResponse({"detail": f"{name}: {get_validation_message(details)}."}, 422)
    if isinstance(error, AuricleError):
        return JSONResponse({"detail": str(error)}, 400)
    return JSONResponse({"detail": f"Cannot use the history: {error}."}, 503)
