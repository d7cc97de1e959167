"""Wires in the registry of pending results: the `[pending]` table, its rules and the patrol."""

from wakelog.adapters.host import Host
from wakelog.adapters.pending.holdups import Holdups
from wakelog.adapters.pending.items import PendingSettings, Registry
from wakelog.projections.pending import FOLDS, REGISTRY


def install(host: Host) -> None:
    settings = host.config.optional_table("pending", PendingSettings) or PendingSettings.model_construct()
    runtime = host.runtime
    registry = host.parts[Registry] = Registry(settings)
    for fold in FOLDS:
        runtime.ledger.folds.add(fold)
    host.views.add(REGISTRY)
    Holdups(runtime, registry)
