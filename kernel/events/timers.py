"""Events about timers. Times are milliseconds since 1970."""

from typing import Literal

from wakelog.kernel.events.base import Content, Event, Marked, Resuming, Waiting
from wakelog.kernel.events.sessions import Input

Report = Literal["findings", "always"]
Conclusion = Literal["nothing", "finding", "same", "broken"]


class TimerSet(Marked):
    """A timer that is not in the config. It has the marks and the asker of the session that set it."""

    type = "timer.set"
    timer: str
    agent: str
    cron: str = ""
    every_ms: int = 0
    once_at: int = 0
    timezone: str = "UTC"
    report: Report = "always"
    generation: int = 0
    """How many timers, each set by a firing of the one before, led to this one."""
    origin: int = 0
    """If a model wrote the prompt: the position of the input that it was working on."""
    owner: bool = False
    authenticated: bool = False
    sender: str = ""
    asker: Content[str] = ""
    prompt: Content[str] = ""


class TimerCancelled(Event):
    type = "timer.cancelled"
    timer: str


class TimerDue(Resuming):
    type = "timer.due"
    timer: str
    due: int


class TimerArmed(Waiting):
    """The wait for a timer's next occurrence."""

    type = "timer.armed"
    timer: str
    schedule: str
    """In words. When the config says something else, the timer is armed afresh."""

    def at_deadline(self) -> Resuming:
        return TimerDue(key=self.key, timer=self.timer, due=self.deadline or 0)


class TimerSkipped(Event):
    type = "timer.skipped"
    timer: str
    why: Literal["busy", "late"]


class TimerStarted(Event):
    """This session is a firing. `timer.fired` follows at once, or after the patrol's check."""

    type = "timer.started"
    timer: str
    due: int


class TimerFired(Input):
    type = "timer.fired"
    timer: str
    due: int
    generation: int = 0
    origin: int = 0
    name: Content[str] = ""

    @property
    def headline(self) -> str:
        return f"the timer {self.name}"


class TimerConcluded(Marked):
    """What a firing came to."""

    type = "timer.concluded"
    timer: str
    conclusion: Conclusion
    told: bool = False
    """The owner was sent a notice."""
    finding: str = ""
    """The keyed token by which the same finding is known again."""
    text: Content[str] = ""
