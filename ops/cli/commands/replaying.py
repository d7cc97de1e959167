"""How a replay reads."""

from wakelog.ops.cli.output import describe, styled
from wakelog.replays.strict import Replay


@describe.register
def _replay(replay: Replay) -> str:
    if not replay.identical:
        colours = {"+": "green", "-": "red"}
        lines = [styled(line, colours.get(line[:1])) for line in replay.difference.splitlines()]
        return "\n".join([styled(f"{replay.session}: differs at event {replay.diverged_at}", "red"), *lines])
    if replay.erased:
        missing = ", ".join(map(str, replay.erased))
        return styled(f"{replay.session}: identical up to the erased events {missing}", "yellow")
    return f"{styled(replay.session)}: {styled('identical', 'green')}, {replay.events:,} events"
