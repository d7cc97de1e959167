"""Events about routing."""

from typing import Literal

from wakelog.kernel.events.base import Content, Event

Signal = Literal[
    "binding",
    "keyword",
    "metadata",
    "session",
    "classifier",
    "judge",
    "default",
    "budget",
    "failure",
    "privacy",
]


class RouteChosen(Event):
    """Which model serves the session from here on, and why. Empty names mean the agent's own model."""

    type = "route.chosen"
    signal: Signal
    route: str = ""
    agent: str = ""
    """Set when the route is for one agent."""
    wanted: str = ""
    """The route's model."""
    model: str = ""
    """The one that is used: `wanted`, unless the budget or a failure stands in the way."""
    reason: Content[str] = ""
