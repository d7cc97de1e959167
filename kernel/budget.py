"""Money is reserved before it is spent (P7).

A request reserves its worst case and its outcome swaps that for the real cost, so what was spent plus
what is reserved never passes the stop, whatever crashes and however many sessions race.
"""

from dataclasses import dataclass
from typing import Any, NamedTuple

from wakelog.kernel.errors import ConfigError
from wakelog.kernel.events.base import Record, Waiting, WaitStarted
from wakelog.kernel.events.budget import BudgetStopped
from wakelog.kernel.events.models import ModelOutcome, ModelRequested
from wakelog.kernel.folds import Fold
from wakelog.kernel.models import Model
from wakelog.kernel.session import Session
from wakelog.kernel.transaction import Transaction
from wakelog.kernel.waits import RETRY

DAY_MS = 86_400_000
OVERALL = "overall"
BUSY_WAIT_MS = 500


class Spend(NamedTuple):
    day: int = 0
    spent_micros: int = 0
    reserved_micros: int = 0


def _spend(spend: Spend | None, record: Record[Any]) -> Spend:
    day, spent, reserved = spend or Spend()
    event = record.event
    if type(event) is ModelRequested:
        return Spend(day, spent, reserved + event.reserved_micros)
    if record.at // DAY_MS > day:
        day, spent = record.at // DAY_MS, 0
    return Spend(day, spent + (event.cost_micros or 0), reserved - event.reserved_micros)


SPEND: Fold[Spend] = Fold(
    "spend",
    "world",
    Spend,
    (ModelRequested, ModelOutcome),
    lambda record: (OVERALL, *record.event.accounts),
    _spend,
)


class Reservation(NamedTuple):
    micros: int
    accounts: tuple[str, ...] = ()


@dataclass
class Budget:
    daily_stop_micros: int | None = None

    def reserve(
        self, tx: Transaction, session: Session, id: str, model: Model, request_bytes: int
    ) -> Reservation | Waiting:
        """The money for one attempt, or the wait that holds `id` until there is some."""
        needed, stop = model.worst_case_micros(request_bytes), self.daily_stop_micros
        if stop is None:
            return Reservation(needed or 0)
        if needed is None:
            raise ConfigError(
                f"The price of {model.name} is unknown, so the budget cannot be kept. Add this line to its "
                "[models] table: usd_per_million = { input = ..., output = ... }"
            )
        day, spent, reserved = tx.get(SPEND, OVERALL) or Spend()
        today = tx.now // DAY_MS
        spent = spent if day >= today else 0
        if spent + reserved + needed <= stop:
            return Reservation(needed)
        if spent + needed <= stop:
            return WaitStarted(id=id, key=RETRY + id, deadline=tx.now + BUSY_WAIT_MS)
        return BudgetStopped(
            id=id,
            key="budget",
            deadline=(today + 1) * DAY_MS,
            spent_micros=spent,
            needed_micros=needed,
            stop_micros=stop,
            reason=f"${spent / 1e6:.2f} is spent today; this step could pass the stop, ${stop / 1e6:.2f}.",
        )
