"""Puts the harness together from `[gates]`, `[budget]` and `[routing]`. Gates run in the order added."""

from wakelog.adapters.harness import (
    budgets,
    hosted,
    inputs,
    loops,
    people,
    recurring,
    review,
    routing,
    schemas,
)
from wakelog.adapters.harness.leaks import Leaks
from wakelog.adapters.harness.settings import BudgetSettings, GateSettings, RoutingSettings
from wakelog.adapters.host import Host
from wakelog.projections.spend import CHARGES


def install(host: Host) -> None:
    gates = host.config.table("gates", GateSettings, {})
    budget = host.config.table("budget", BudgetSettings, {})
    people.install(host, gates.approval_hours)
    inputs.install(host, gates)
    host.runtime.pipeline.gates += Leaks(gates).gates
    schemas.install(host)
    loops.install(host.runtime, gates)
    review.install(host, gates.reviewer)
    recurring.install(host.runtime)
    budgets.install(host, budget)
    host.views.add(CHARGES)
    routing.install(host, host.config.table("routing", RoutingSettings, {}), budget)
    if not gates.hosted_tools_may_see_private_text:
        hosted.keep_private_text_from_hosted_tools(host.runtime.models)
