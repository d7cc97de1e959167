"""The `[budget]` table."""

from pydantic import NonNegativeFloat

from wakelog.adapters.config import Table
from wakelog.adapters.harness import people
from wakelog.adapters.harness.settings import GateSettings
from wakelog.adapters.host import Host
from wakelog.kernel.waits import end_waits

STOP_SHARE = 1.2


class BudgetSettings(Table):
    daily_usd: NonNegativeFloat | None = None


def install(host: Host) -> None:
    settings = host.config.table("budget", BudgetSettings, {})
    if settings.daily_usd is not None:
        host.runtime.models.budget.daily_stop_micros = round(settings.daily_usd * STOP_SHARE * 1e6)

    people.install(host, host.config.table("gates", GateSettings, {}).approval_hours)

    async def look_again() -> None:
        await host.runtime.transact(lambda tx: end_waits(tx, "budget", "the budget may have changed"))

    host.on_start.append(look_again)
