"""About the running kernel itself."""

from dataclasses import dataclass

from wakelog.adapters.operations.base import operation
from wakelog.adapters.operations.looking import Looking
from wakelog.adapters.operations.running import Running
from wakelog.kernel.activity import release
from wakelog.kernel.errors import Conflict


@dataclass(frozen=True)
class About:
    release: str
    position: int
    """The last event."""
    agents: list[str]
    models: list[str]
    in_flight: int
    backlog: int


@dataclass(frozen=True)
class Pairing:
    path: str
    """Relative to the API's root."""


class Serving(Running, Looking):
    @operation("GET /v1/about", "about", "read")
    async def about(self) -> About:
        """Show the release, the end of the log, the agents and the load."""
        host, runtime = self.host, self.host.runtime
        models = list(dict.fromkeys([*host.model_settings, *host.models]))
        position = host.log.store.last_position()
        return About(
            release(), position, list(host.agents), models, len(runtime.attempts.flights), runtime.backlog
        )

    @operation("POST /v1/pairings", "", "write")
    async def pair(self) -> Pairing:
        """Make a link that signs one browser in as the owner. It works once, within ten minutes."""
        from wakelog.adapters.http.access import Access

        if Access not in self.host.parts:
            raise Conflict("No server is running. Start one with `wakelog serve`.")
        return Pairing(f"pair?code={self.host.parts[Access].new_code()}")
