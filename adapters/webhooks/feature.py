"""Webhooks. A hook without its secret stops the server from starting."""

from typing import TYPE_CHECKING

from wakelog.adapters.host import Finding, Host
from wakelog.adapters.sources import agent_for
from wakelog.adapters.webhooks.hooks import BODIES, Hook, HookSettings
from wakelog.kernel.errors import ConfigError
from wakelog.kernel.excerpts import read_more

if TYPE_CHECKING:
    from fastapi import APIRouter


def install(host: Host) -> None:
    tables = host.config.table("webhooks", dict[str, HookSettings], {})
    if not tables or host.mode == "read":
        return
    for name, settings in tables.items():
        agent_for(host, "webhooks", name, settings.agent)
    hooks = {name: Hook(name, settings, host.agent_name) for name, settings in tables.items()}
    agents = {settings.agent for settings in tables.values()}

    async def check() -> list[Finding]:
        return [_finding(hook) for hook in hooks.values()]

    async def need_secrets() -> None:
        if missing := [finding for finding in await check() if not finding.ok]:
            raise ConfigError(" ".join(finding.detail for finding in missing))

    def add_routes(router: "APIRouter") -> None:
        from wakelog.adapters.webhooks.routes import add_route

        add_route(host, hooks, router)

    host.runtime.ledger.folds.add(BODIES)
    host.extra_tools.append(lambda agent: [read_more] if agents & {None, agent.name} else [])
    host.routes.append(add_routes)
    host.checks.append(check)
    if host.mode == "serve":
        host.on_start.append(need_secrets)


def _finding(hook: Hook) -> Finding:
    try:
        _ = hook.key
    except ConfigError as error:
        return Finding(
            f"webhook {hook.name}", False, str(error), "Use the secret that the sender signs with."
        )
    return Finding(f"webhook {hook.name}", True, f"Its secret is set. Send to POST /v1/hooks/{hook.name}.")
