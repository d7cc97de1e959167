"""What a browser without a cookie is shown. It can load none of our files, so it stands alone."""

from base64 import b64encode
from hashlib import sha256

from fastapi.responses import HTMLResponse

_STYLE = (
    ":root{color-scheme:light dark}"
    "body{font:16px/1.6 system-ui,sans-serif;max-width:30rem;margin:18vh auto;padding:0 1.5rem}"
    "h1{font-size:1.4rem}pre{padding:.8rem 1rem;border-radius:8px;background:#8882}"
)
_PAGE = f"""<!doctype html>
<html lang="en"><meta charset="utf-8"><meta name="viewport" content="width=device-width, initial-scale=1">
<title>Wakelog</title><link rel="icon" href="data:,"><style>{_STYLE}</style>
<h1>This browser is not paired</h1>
<p>Run this where the server runs, and open the link that it prints.</p>
<pre>wakelog pair</pre>
<p>A link works once, within ten minutes.</p>
"""
_HASH = b64encode(sha256(_STYLE.encode()).digest()).decode()
_POLICY = f"default-src 'none'; style-src 'sha256-{_HASH}'; img-src data:; frame-ancestors 'none'"


def unpaired_page() -> HTMLResponse:
    return HTMLResponse(_PAGE, 401, {"content-security-policy": _POLICY, "WWW-Authenticate": "Bearer"})
