"""Serving the inspector's files. The policy lets the page load nothing remote and parse no text as markup."""

from pathlib import Path

from fastapi import APIRouter, Response

from wakelog.kernel.errors import NotFound

STATIC = Path(__file__).parent / "static"
MEDIA_TYPES = {".html": "text/html", ".css": "text/css", ".js": "text/javascript", ".svg": "image/svg+xml"}
POLICY = (
    "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; img-src 'self' data:; "
    "base-uri 'none'; form-action 'none'; frame-ancestors 'none'; "
    "require-trusted-types-for 'script'; trusted-types 'none'"
)


def add_inspector(router: APIRouter) -> None:
    files = {path.name: path for path in STATIC.iterdir() if path.suffix in MEDIA_TYPES}

    @router.get("/inspector/{name}", include_in_schema=False)
    async def asset(name: str) -> Response:
        if (path := files.get(name)) is None:
            raise NotFound(f"The inspector has no file {name!r}.")
        headers = {"content-security-policy": POLICY}
        return Response(path.read_bytes(), headers=headers, media_type=MEDIA_TYPES[path.suffix])

    @router.get("/", include_in_schema=False)
    async def page() -> Response:
        return await asset("index.html")
