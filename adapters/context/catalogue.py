"""Large tool sets: their names are in the prefix, and a schema joins the tail when the model looks it up.

Only the showing changes. The kernel reads `use_tool` as a direct call, before any gate sees it (P6).
"""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from math import log

import orjson

from wakelog.adapters.context.room import within
from wakelog.kernel.agents import ReadyAgent
from wakelog.kernel.errors import ConfigError
from wakelog.kernel.fences import defused
from wakelog.kernel.models import USE_TOOL
from wakelog.kernel.prefixes import Section
from wakelog.kernel.tools import Tool, ToolError, tool

MAX_LISTED_BYTES = 32_000
"""At the default number of listed tools. It grows with that number."""
DEFAULT_LISTED_TOOLS = 64
MAX_CATALOGUE_BYTES = 8000
FOUND_TOOLS = 5
_JOINT = re.compile(r"(?<=[a-z])(?=[A-Z])")


def arranged(agent: ReadyAgent, sets: Sequence[Sequence[Tool]], max_listed: int) -> ReadyAgent:
    """Whole sets go into the catalogue, the largest and then the last first, until the rest can be listed."""
    if USE_TOOL in agent.tools:
        raise ConfigError(f"Agent {agent.declared.name}: the tool name {USE_TOOL!r} is reserved.")
    listed = {each.name: len(orjson.dumps(each.schema)) for tools in sets for each in tools}
    max_bytes = MAX_LISTED_BYTES * max(max_listed / DEFAULT_LISTED_TOOLS, 1)
    unlisted: dict[str, Tool] = {}
    by_size = sorted(sets, key=lambda tools: sum(listed[each.name] for each in tools))
    for tools in reversed(by_size):
        if len(listed) <= max_listed and sum(listed.values()) <= max_bytes:
            break
        unlisted |= {each.name: each for each in tools}
        listed = {name: size for name, size in listed.items() if name not in unlisted}
    if not unlisted:
        return agent
    doors = _doors(unlisted)
    if taken := doors.keys() & agent.tools.keys():
        raise ConfigError(f"Agent {agent.declared.name}: its catalogue needs the tool name {min(taken)!r}.")
    return replace(agent, tools=agent.tools | doors, unlisted=frozenset(unlisted))


def catalogue(agent: ReadyAgent) -> Section | None:
    """With a line about each tool if there is room, and else as many names as fit."""
    if not agent.unlisted:
        return None
    tools = [each for each in agent.tools.values() if each.name in agent.unlisted]
    text = "\n".join(f"{each.name}: {' '.join(each.description.split())[:100]}" for each in tools)
    if len(text.encode()) > MAX_CATALOGUE_BYTES:
        names = within([each.name for each in tools], MAX_CATALOGUE_BYTES)
        text = ", ".join(names) + (f", and {len(tools) - len(names)} more" if len(names) < len(tools) else "")
    return Section(f"More tools. Look one up with find_tools, then call it with {USE_TOOL}.\n{defused(text)}")


def _doors(unlisted: dict[str, Tool]) -> dict[str, Tool]:
    def find_tools(query: str) -> str:
        if not (found := _search(unlisted, query)):
            raise ToolError("No tool matches. Try other words, or a name from the catalogue.")
        return "\n".join(orjson.dumps(each.schema["function"]).decode() for each in found)

    # Text, because some providers cannot fill an object whose fields are not declared.
    async def use_tool(name: str, arguments: str = "{}") -> str:
        """Call a tool from the catalogue. `arguments` is a JSON object, as text."""
        raise ToolError("Give the tool's name.")  # A call that names a tool never comes here.

    # The number makes a changed catalogue a changed agent, so that running sessions are shown it.
    about = f"Search the {len(unlisted)} tools of the catalogue, by name or by words, for their parameters."
    finder = tool(find_tools, effect="read", untrusted=False, description=about)
    return {finder.name: finder, USE_TOOL: tool(use_tool, effect="read", untrusted=False)}


def _search(tools: dict[str, Tool], query: str) -> list[Tool]:
    """Exact names, or else rare words count most, and twice in a name."""
    words = dict.fromkeys(re.findall(r"[\w-]+", query))
    named = [tools[word] for word in words if word in tools]
    if len(named) == len(words):
        return named
    wanted = _stems(query)
    hits = {
        name: [*wanted & _stems(name), *wanted & _stems(f"{name} {each.description}")]
        for name, each in tools.items()
    }
    uses = Counter(word for words in hits.values() for word in set(words))
    scores = {name: sum(log(1 + len(tools) / uses[word]) for word in words) for name, words in hits.items()}
    ranked = [tools[name] for name in sorted(tools, key=lambda name: -scores[name]) if scores[name]]
    return list(dict.fromkeys([*named, *ranked]))[:FOUND_TOOLS]


def _stems(text: str) -> set[str]:
    from wakelog.projections.search.words import analyse

    return {word.english for word in analyse(_JOINT.sub(" ", text[:2000]))}
