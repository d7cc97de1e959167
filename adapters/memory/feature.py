"""Memory, for the agents that list the "memory" tool set."""

from wakelog.adapters.host import Host
from wakelog.adapters.memory.finder import Finder
from wakelog.adapters.memory.notes import GISTS, NOTES
from wakelog.adapters.memory.open_items import OpenItems
from wakelog.adapters.memory.readers import OUTSIDERS
from wakelog.adapters.memory.settings import MemorySettings
from wakelog.adapters.memory.shown import SHOWN
from wakelog.adapters.memory.tools import forget, private_recall_gate, recall_tool, remember
from wakelog.projections.memory import memory_projection


def install(host: Host) -> None:
    settings = host.config.table("memory", MemorySettings, {})
    finder = host.parts[Finder] = Finder(host, settings)
    host.parts.setdefault(OpenItems, OpenItems())
    host.views.add(memory_projection(host.log))
    for fold in (NOTES, GISTS, OUTSIDERS, SHOWN):
        host.runtime.ledger.folds.add(fold)
    recall = recall_tool(finder)
    host.toolsets["memory"] = lambda agent: (remember, recall, forget)
    host.runtime.pipeline.gates.append(private_recall_gate(recall))
