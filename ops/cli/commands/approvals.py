"""How a request for approval reads. It is shown whole, because it is what the owner agrees to."""

from textwrap import indent

from wakelog.adapters.operations.deciding import Approval
from wakelog.ops.cli.output import describe, styled


@describe.register
def _approval(approval: Approval) -> str:
    expiry = f", until {approval.expires.astimezone():%b %d %H:%M}" if approval.expires else ""
    heading = styled(f"{approval.id}  {approval.tool or 'text'}", "yellow", bold=True)
    return "\n".join(
        [
            heading + styled(f"  in {approval.session}{expiry}"),
            styled(indent(approval.preview, "  | ", lambda line: True)),
            styled(indent(approval.reason, "  "), dim=True),
            f"  wakelog approve {approval.id}   or   wakelog deny {approval.id}\n",
        ]
    )
