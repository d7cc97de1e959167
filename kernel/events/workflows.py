"""Events about workflows. Their calls are jobs, and their sleeps are plain waits."""

from wakelog.kernel.events.base import Content, Event, Subject, Waiting


class WorkflowBound(Event):
    """The code that the run goes on under."""

    type = "workflow.bound"
    workflow: str
    code: str


class WorkflowChanged(Waiting):
    """This process's code is not the code that made the run so far. Nothing moves until that is mended."""

    type = "workflow.changed"
    needs_person = True
    replayed = False
    id: str = "code"
    key: str = "code"
    step_differs: bool = False
    """It does other things than the log has, and is not just written differently."""
    reason: Content[str] = ""


class InputAwaited(Waiting):
    type = "workflow.awaits_input"
    needs_person = True
    reason: Content[str] = ""
    """The question, if there is one."""


class SettlingAwaited(Waiting):
    """A call's outcome is unknown, and code must not guess it."""

    type = "workflow.awaits_settling"
    needs_person = True
    stands_for: int
    reason: Content[str] = ""


class StepDropped(Subject):
    """The code no longer waits for this step. An effect that is under way is left to finish."""

    type = "workflow.dropped_step"
