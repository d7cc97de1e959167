"""Compaction, pinned rules, skills, tool catalogues and the cache's lifetime."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any, TypeVar

from pydantic import Field

from wakelog.adapters.config import Strings
from wakelog.adapters.context.catalogue import DEFAULT_LISTED_TOOLS, arranged, catalogue
from wakelog.adapters.context.compaction import Compaction
from wakelog.adapters.context.lifetime import OPENINGS, cache_lifetime
from wakelog.adapters.context.pins import Pins
from wakelog.adapters.context.rules import RULES, only_the_owner_unpins, pin_rule, unpin_rule
from wakelog.adapters.context.skills import Skill, find_skills, skill_catalogue, skill_opener
from wakelog.adapters.host import Host
from wakelog.adapters.workspace.workspace import Workspace
from wakelog.kernel.agents import Agent
from wakelog.kernel.errors import BadInput
from wakelog.kernel.loop import Conversation
from wakelog.kernel.models import Model
from wakelog.kernel.tools import Tool
from wakelog.kernel.transaction import Transaction

MAX_LISTED_TOOLS = 125
"""Providers take 128, and three are our own."""
T = TypeVar("T")


def install(host: Host) -> None:
    runtime = host.runtime
    runtime.ledger.folds.add(OPENINGS)
    runtime.models.cache_lifetime = cache_lifetime
    for install_part in (_compaction, _rules, _skills, _catalogues):
        install_part(host)


def _option(host: Host, key: str, kind: Any, default: T) -> Callable[[str], T]:
    """A key of `[agents.NAME]`, by the agent's name."""
    chosen = {
        name: host.config.agent_option(agent, key, kind, default)
        for name, agent in host.agents.items()
        if agent.options  # Also without this key, so that a misspelling of it gets its hint.
    }
    return lambda agent: chosen.get(agent, default)


def _compaction(host: Host) -> None:
    runtime, summary_model = host.runtime, _option(host, "summary_model", str, "")

    def summariser(tx: Transaction, session: Conversation) -> Model:
        if name := summary_model(session.agent):
            return host.model(name)
        agent = runtime.agent_of(session)
        assert agent
        return runtime.models.choose(tx, session, agent)

    async def check_names() -> None:
        for name in filter(None, map(summary_model, host.agents)):
            host.model(name)

    compaction = Compaction(host.parts.setdefault(Pins, Pins()), summariser)
    runtime.models.make_room = compaction.make_room
    runtime.tools.jobs[compaction.job.name] = compaction.job
    host.on_start.append(check_names)


def _rules(host: Host) -> None:
    host.runtime.ledger.folds.add(RULES)
    host.runtime.pipeline.gates.append(only_the_owner_unpins)
    host.toolsets["rules"] = lambda agent: (pin_rule, unpin_rule)
    pinned = _option(host, "pinned", Strings, tuple[str, ...]())
    for name, agent in host.agents.items():
        if rules := pinned(name):
            # As instructions, so that a changed rule reaches running sessions at their next step.
            lines = "\n".join(["Rules that always hold:", *(f"- {rule}" for rule in rules)])
            host.agents[name] = replace(agent, instructions=f"{agent.instructions}\n\n{lines}".lstrip())


def _skills(host: Host) -> None:
    folders = _option(host, "skills", Strings, tuple[str, ...]())
    skills: dict[str, dict[str, Skill]] = {}

    def opener(agent: Agent) -> list[Tool]:
        paths = [host.config.folder / Path(folder).expanduser() for folder in folders(agent.name)]
        try:
            found = skills[agent.name] = find_skills(paths, host.parts[Workspace].root)
        except (BadInput, OSError) as error:
            raise host.config.error(f"agents.{agent.name}.skills: {error}") from None
        return [skill_opener(found)] if found else []

    host.extra_tools.append(opener)
    host.runtime.models.prefixes.sections.insert(
        0, lambda tx, session: skill_catalogue(found) if (found := skills.get(session.agent)) else None
    )


def _catalogues(host: Host) -> None:
    max_listed = _option(
        host, "max_listed_tools", Annotated[int, Field(ge=0, le=MAX_LISTED_TOOLS)], DEFAULT_LISTED_TOOLS
    )
    host.arrange_tools = lambda agent, sets: arranged(agent, sets, max_listed(agent.declared.name))
    # First, because what never changes should come before what sometimes does.
    host.runtime.models.prefixes.sections.insert(
        0, lambda tx, session: catalogue(agent) if (agent := host.runtime.agent_of(session)) else None
    )
