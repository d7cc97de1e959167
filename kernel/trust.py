"""The gates that every call passes: a person decides on red actions and on the rule of two.

The rule of two: an external call from a session that holds both untrusted and private text needs a
person, unless it reaches only the owner and those whom the owner named in the request.
"""

from wakelog.kernel.addresses import canonical, named_by_owner, urls_in
from wakelog.kernel.events.children import TaskReceived
from wakelog.kernel.events.sessions import Input
from wakelog.kernel.events.timers import TimerFired
from wakelog.kernel.gates import Check, Gate, Judgement, ask


def is_external(check: Check) -> bool:
    assert check.tool
    return any(urls_in(check.given)) if check.tool.external is None else check.tool.external


def recipients_of(check: Check) -> set[str]:
    """Whom an external call would reach. Empty when nobody can tell."""
    assert check.tool
    if check.tool.recipients:
        found = check.tool.recipients(check)
        return set(map(canonical, [found] if isinstance(found, str) else found))
    return set(map(canonical, urls_in(check.given))) if check.tool.external is None else set()


def reaches_only_the_owner(check: Check) -> bool:
    recipients = recipients_of(check)
    return bool(recipients) and recipients <= check.runtime.pipeline.owner_addresses


def _red_needs_a_person(check: Check) -> Judgement:
    # Whatever else a tool's risk function returns counts as red.
    return (
        None if check.risk in ("green", "yellow") else ask("This is a red action: it cannot be taken back.")
    )


def _named_in(check: Check, request: Input) -> set[str]:
    """A child's task, or a timer that an agent set, is a model's text. The input that began it all counts."""
    while isinstance(request, TaskReceived | TimerFired) and request.origin:
        request = check.tx.record(request.origin).event
    return set() if isinstance(request, TaskReceived) else named_by_owner(request)


def _rule_of_two(check: Check) -> Judgement:
    session, tool = check.session, check.tool
    if not (session.untrusted and session.sensitive and tool and is_external(check)):
        return None
    danger = "This session has read both untrusted and private text, and this call could carry it"
    if not (recipients := recipients_of(check)):
        return ask(
            f"{danger} out. If {tool.name} cannot reach an outsider, declare it with external=False. "
            "If it writes to an address, declare recipients=..., and the owner can name that address."
        )
    strangers = recipients - check.runtime.pipeline.owner_addresses
    if check.asker.owner:
        for request in session.requests:
            strangers -= _named_in(check, request.event)
    if not strangers:
        return None
    relax = "a standing approval" if tool.external else "external=False, or a standing approval,"
    return ask(
        f"{danger} to {', '.join(sorted(strangers))[:500]}, which the owner did not name. "
        f"For {tool.name}, {relax} would allow it."
    )


TRUST_GATES = (Gate("risk", _red_needs_a_person), Gate("trust", _rule_of_two))
