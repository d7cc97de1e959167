"""How the verdict on a draft is shown."""

from wakelog.adapters.operations.mail import DraftVerdict
from wakelog.ops.cli.output import describe, printable, styled


@describe.register
def _(verdict: DraftVerdict) -> str:
    lines = [f"{styled(gate, 'red', bold=True)}: {printable(why)}" for gate, why in verdict.failed.items()]
    return "\n".join(lines) or styled("The draft passes every gate.", "green")
