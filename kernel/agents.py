"""An agent's definition."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from wakelog.kernel.errors import ConfigError
from wakelog.kernel.events.base import Json
from wakelog.kernel.gates import Gate
from wakelog.kernel.models import Model
from wakelog.kernel.tools import TOOL_NAME, Tool


@dataclass(frozen=True, eq=False)
class Agent:
    """An agent as its author writes it."""

    name: str
    model: Model | str
    """A model, the name of a `[models]` table, or any litellm name."""
    instructions: str = ""
    tools: Sequence[Any] = ()
    """Tools, plain functions, and names of built-in sets."""
    max_steps: int = 50
    max_attempts: int = 6
    """How often one step may try the model."""
    gates: Sequence[Gate] = ()
    description: str = ""
    """What it is good at, for those who choose between agents."""
    options: Json = field(default_factory=dict)
    """Per-agent settings of features, each under the feature's name."""

    def __post_init__(self) -> None:
        if not TOOL_NAME.fullmatch(self.name):
            raise ConfigError(f"The agent name {self.name!r} must be 1 to 64 letters, digits, _ or -.")
        if self.max_steps < 1 or self.max_attempts < 1:
            raise ConfigError(f"Agent {self.name}: max_steps and max_attempts must be at least 1.")


@dataclass(frozen=True, eq=False)
class ReadyAgent:
    """An agent with its names resolved."""

    declared: Agent
    model: Model
    tools: dict[str, Tool]
    unlisted: frozenset[str] = frozenset()
    """Tools whose schemas are left out of the prefix. The model finds them in a catalogue."""

    @cached_property
    def tool_schemas(self) -> list[Json]:
        return [tool.schema for tool in self.tools.values() if tool.name not in self.unlisted]
