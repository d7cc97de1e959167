"""Events about budgets. An account is "overall", "agent:NAME" or "session:NAME"."""

from typing import Literal

from wakelog.kernel.events.base import Content, Event, Waiting

Period = Literal["day", "month", "total"]
Level = Literal["warning", "timers stopped", "stopped"]


class BudgetStopped(Waiting):
    """A model call could pass the hard stop, so its step waits until there is budget again."""

    type = "budget.stopped"
    needs_person = True
    account: str = "overall"
    period: Period = "day"
    timers_only: bool = False
    """People's requests still go on."""
    spent_micros: int
    needed_micros: int
    stop_micros: int
    reason: Content[str] = ""


class BudgetWarned(Event):
    """The owner was told that an account reached a level. Once for each window."""

    type = "budget.warned"
    account: str
    period: Period
    level: Level
    until: int
    """The end of the window, or 0 if it has none."""
    threshold_micros: int
