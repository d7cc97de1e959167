"""Acceptance criteria as a model writes them, and the `[team]` table."""

import re
from contextlib import suppress
from typing import Annotated, Any

import orjson
from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, NonNegativeInt, PositiveInt

from wakelog.adapters.config import Table
from wakelog.kernel.events.base import Json

MAX_CRITERIA = 20
TARGETS = ("command", "file", "url", "page")

_SAYS_NOTHING = re.compile(r"\W*(?:n/?a|none|null|nothing|tbd|todo|any(?:thing)?)?\W*", re.IGNORECASE)


class VisualSettings(Table):
    pixels_per_image: PositiveInt = 2000
    least_images: NonNegativeInt = 3
    chromium: str = ""


class TeamSettings(Table):
    reviewer: str = ""
    max_children: PositiveInt = 8
    max_tasks: PositiveInt = 50
    visual: VisualSettings = Field(default_factory=VisualSettings.model_construct)


class Criterion(BaseModel):
    """A check that the runtime runs. Give one of command, file, url and page, or only review."""

    model_config = ConfigDict(extra="forbid", defer_build=True)

    command: str = Field("", description="A shell command that must exit with 0 in the workspace.")
    file: str = Field("", description="A workspace file that must exist and not be empty.")
    url: str = Field("", description="A URL that must load.")
    page: str = Field("", description="An HTML file or URL with real images and no placeholders.")
    contains: str = Field("", description="Text that the output, file or page must hold.")
    review: str = Field("", description="What a reviewer must find true of that, or else of the answer.")


def _unquoted(value: Any) -> Any:
    """Some models write a list as a string. Taken for plain text, its checks would never run."""
    if isinstance(value, str) and value.lstrip().startswith(("[", "{")):
        with suppress(ValueError):
            value = orjson.loads(value)
    return [value] if isinstance(value, dict) else value


Acceptance = Annotated[str | list[str | Criterion], BeforeValidator(_unquoted)]


def criteria_of(acceptance: Acceptance, reviewed: bool) -> list[Json]:
    """As they are logged. Plain text is `text`, or `review` where the owner has set a reviewer."""
    criteria: list[Json] = []
    for each in [acceptance] if isinstance(acceptance, str) else acceptance:
        if isinstance(each, Criterion):
            criteria.append({name: value for name, value in each if value.strip()})
        elif not _SAYS_NOTHING.fullmatch(each[:100]):
            criteria.append({"review" if reviewed else "text": each.strip()})
    return criteria


def target_of(criterion: Json) -> str:
    """Which kind of check it is. Empty for plain text."""
    return next((name for name in (*TARGETS, "review") if name in criterion), "")


def is_url(target: str) -> bool:
    return target.strip().lower().startswith(("http://", "https://"))


def described(criterion: Json) -> str:
    sentences = {
        "text": "{}",
        "command": "This command exits with 0: {}",
        "file": "The file {} exists.",
        "url": "{} loads.",
        "page": "The page {} has enough real images, none broken, and no placeholder text.",
        "contains": "It holds the text: {}",
        "review": "A reviewer finds: {}",
    }
    return " ".join(text.format(criterion[name]) for name, text in sentences.items() if name in criterion)
