"""Events about budgets."""

from wakelog.kernel.events.base import Content, Waiting


class BudgetStopped(Waiting):
    """A model call could pass the hard stop, so its step waits until there is budget again."""

    type = "budget.stopped"
    needs_person = True
    spent_micros: int
    needed_micros: int
    stop_micros: int
    reason: Content[str] = ""
