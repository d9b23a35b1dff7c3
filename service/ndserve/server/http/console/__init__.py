"""Serves the web console and the API's page, which are the files in `static` as they stand.

Their addresses are all relative, so they work under any prefix without being told of it.
"""

from pathlib import Path

from fastapi import APIRouter, HTTPException, Request
from fastapi.responses import FileResponse

_FOLDER = Path(__file__).with_name("static")
# Not left to `mimetypes`: on Windows it may call a script text/plain, which no browser runs.
_MEDIA_TYPES = {".js": "text/javascript", ".css": "text/css", ".svg": "image/svg+xml"}
_POLICY = (
    "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; "
    "img-src 'self' data: blob:; base-uri 'none'; form-action 'none'; frame-ancestors 'self'"
)
# With no trusted type allowed, the browser itself refuses to turn a string into markup.
_CONSOLE_POLICY = f"{_POLICY}; require-trusted-types-for 'script'; trusted-types 'none'"


def make_console_routes() -> APIRouter:
    router = APIRouter(include_in_schema=False)
    assets = {path.name: path for path in _FOLDER.iterdir() if path.suffix in _MEDIA_TYPES}

    @router.api_route("/", methods=["GET", "HEAD"])
    async def console() -> FileResponse:
        return _serve_file(_FOLDER / "index.html", "text/html", _CONSOLE_POLICY)

    @router.api_route("/docs", methods=["GET", "HEAD"])
    async def docs() -> FileResponse:
        return _serve_file(_FOLDER / "docs.html", "text/html", _POLICY)

    @router.get("/console/{file}")
    async def asset(request: Request) -> FileResponse:
        if (file := request.path_params["file"]) not in assets:
            raise HTTPException(404)
        return _serve_file(assets[file], _MEDIA_TYPES[assets[file].suffix], _POLICY)

    return router


def _serve_file(path: Path, media_type: str, policy: str) -> FileResponse:
    headers = {
        "Content-Security-Policy": policy,
        "X-Content-Type-Options": "nosniff",
        # An upgraded server must not meet a mix of old and new modules.
        "Cache-Control": "no-cache",
    }
    return FileResponse(path, media_type=media_type, headers=headers)
