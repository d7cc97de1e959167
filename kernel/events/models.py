"""Events about model attempts. Money is in micro-dollars."""

from dataclasses import dataclass, field
from typing import Literal

from pydantic import Field

from wakelog.kernel.events.base import Content, Intent, Json, Marked, Outcome, Waiting


class ModelRequested(Intent):
    type = "model.requested"
    model: str = ""
    purpose: str = ""
    """Empty for a step of the agent loop; otherwise why the model was asked on the side."""
    reserved_micros: int = 0
    accounts: tuple[str, ...] = ()
    """The budgets charged besides the overall one."""
    digest: Content[str] = ""
    """The running hash of a step's request."""
    request: Content[Json] = Field(default_factory=dict)
    """A side request, whole."""


class ModelOutcome(Outcome):
    model: str = ""
    purpose: str = ""
    reserved_micros: int = 0
    accounts: tuple[str, ...] = ()
    cost_micros: int | None = None
    """None when the price is unknown. The whole reservation when the provider reported nothing."""


@dataclass(frozen=True, slots=True)
class CallText:
    arguments: str = "{}"
    """Always a JSON object, because providers refuse anything else when it is sent back."""
    malformed: str = ""
    """Why the model's own text could not be used, if so."""
    extra: Json = field(default_factory=dict)
    wrapped: str = ""
    """If the call came through `use_tool`, the arguments that the model gave to that."""


class ModelResponded(ModelOutcome, Marked):
    """Untrusted if the provider could read the web for it."""

    type = "model.responded"
    tools: tuple[str, ...] = ()
    truncated: bool = False
    input_tokens: int = 0
    output_tokens: int = 0
    cached_tokens: int = 0
    cache_write_tokens: int = 0
    saved_micros: int = 0
    text: Content[str] = ""
    calls: Content[tuple[CallText, ...]] = ()
    """One for each of `tools`."""
    extra: Content[Json] = Field(default_factory=dict)


class ModelFailed(ModelOutcome, Waiting):
    type = "model.failed"
    fault: Literal["transient", "overflow", "fatal", "interrupted"]
    final: bool = False
    """No further attempt follows."""
    error: Content[str] = ""
