"""The owner's API token."""

import os
import secrets
from pathlib import Path


def owner_token(folder: Path) -> str:
    """`WAKELOG_TOKEN`, or else the `token` file, which is made on first use."""
    if token := os.environ.get("WAKELOG_TOKEN", "").strip():
        return token
    path = folder / "token"
    if not path.exists() or not path.read_text().strip():
        path.touch(mode=0o600)
        path.write_text(secrets.token_urlsafe(32))
    return path.read_text().strip()
