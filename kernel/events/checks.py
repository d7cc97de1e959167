"""Events about acceptance checks, in the worker's stream. `id` names the answer that is checked."""

from wakelog.kernel.events.base import Content, Subject, Waiting


class CheckStarted(Waiting):
    """Holds the answer back while the job `job` runs one criterion."""

    type = "check.started"
    job: str
    criterion: int
    """Its index among the task's criteria."""
    failures: tuple[int, ...] = ()
    """The positions of this answer's checks that have failed so far."""


class CheckConcluded(Subject):
    type = "check.concluded"
    criterion: int
    passed: bool
    detail: Content[str] = ""


class AnswerVerified(Subject):
    """Every executable criterion passed."""

    type = "check.verified"
