"""Events about gates, approvals and budgets."""

from typing import Literal

from wakelog.kernel.events.base import Content, Intent, Json, Outcome, Resuming, Subject, Waiting

Stage = Literal["input", "call", "answer"]
Action = Literal["allow", "refuse", "ask", "replace"]


class GateBlocked(Subject):
    type = "gate.blocked"
    stage: Stage
    gates: tuple[str, ...]
    tool: str = ""
    reason: Content[str] = ""


class GateConsulted(Intent):
    """A gate needs time, for a model's opinion say."""

    type = "gate.consulted"
    subject: str
    gate: str


class GateAnswered(Outcome):
    type = "gate.answered"
    subject: str
    gate: str
    action: Action | None
    """None when it was cut off and will be asked again."""
    reason: Content[str] = ""


class ApprovalRequested(Waiting):
    """Its position is the approval's public id."""

    type = "approval.requested"
    needs_person = True
    stage: Stage
    gates: tuple[str, ...]
    tool: str = ""
    reason: Content[str] = ""
    preview: Content[str] = ""
    arguments: Content[Json] = {}

    def at_deadline(self) -> Resuming:
        return ApprovalExpired(key=self.key, id=self.id)


class ApprovalClosed(Resuming, Subject):
    """How an approval ended."""


class ApprovalGranted(ApprovalClosed):
    type = "approval.granted"
    gates: tuple[str, ...]
    by: str = "owner"
    arguments: Content[Json | None] = None
    """Set when the approver edited the call."""


class ApprovalDenied(ApprovalClosed):
    type = "approval.denied"
    by: str = "owner"
    reason: Content[str] = ""


class ApprovalExpired(ApprovalClosed):
    type = "approval.expired"
