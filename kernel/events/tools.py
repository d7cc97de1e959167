"""Events about tool calls."""

from typing import Literal

from pydantic import Field

from wakelog.kernel.events.base import Content, Intent, Json, Marked, Outcome, Subject, Waiting

Effect = Literal["read", "idempotent", "once"]


class JobRequested(Subject):
    """A tool call made by code. It is gated and recovered like any other; the model does not see it."""

    type = "job.requested"
    tool: str
    blocking: bool = False
    """The session's next step waits for it."""
    arguments: Content[Json] = Field(default_factory=dict)


class ToolStarted(Intent):
    type = "tool.started"
    tool: str
    effect: Effect = "once"
    fingerprint: str = ""
    """The keyed tool and arguments, by which a repeat of a `once` call is known."""
    business_key: str = ""
    gates: tuple[str, ...] = ()
    """The gates that it passed."""
    approval: int = 0
    """The position of the decision that allowed it."""
    arguments: Content[Json] = Field(default_factory=dict)


class ToolFinished(Outcome, Marked):
    type = "tool.finished"
    tool: str
    ok: bool = True
    frees_key: str = ""
    """The business key of a call that certainly did nothing."""
    settles: str = ""
    """The fingerprint of the unknown call that this late result settles."""
    release: str = ""
    result: Content[str] = ""
    images: Content[tuple[str, ...]] = ()
    traceback: Content[str] = ""

    @property
    def did_nothing(self) -> bool:
        """It failed by saying so. After an exception, nobody knows how far it got."""
        return not self.ok and not self.release


class ToolInterrupted(Outcome, Waiting):
    """The attempt ended in a way that makes another one safe."""

    type = "tool.interrupted"
    tool: str
    frees_key: str = ""
    reason: Content[str] = ""


class ToolWaiting(Outcome, Waiting):
    """The call goes on elsewhere and holds no worker. Whoever has its result appends `tool.finished`."""

    type = "tool.waiting"
    tool: str


class ToolUnknown(Outcome):
    """The effect may or may not have happened. It is never tried again by itself."""

    type = "tool.unknown"
    tool: str
    fingerprint: str = ""
    business_key: str = ""
    arguments: Content[Json] = Field(default_factory=dict)
    result: Content[str] = ""


class ToolSettled(Subject):
    """A person says what became of an unknown call."""

    type = "tool.settled"
    tool: str
    happened: bool
    settles: str = ""
    frees_key: str = ""
    by: str = "owner"
    detail: Content[str] = ""


class ToolDeferred(Subject):
    """The step goes on without this call. Its result will come as a note."""

    type = "tool.deferred"
    wakes: bool = True
    result: Content[str] = ""
