"""The gates that every call passes: a person decides on red actions and on the rule of two."""

from wakelog.kernel.gates import Check, Gate, Judgement, ask


def _red_needs_a_person(check: Check) -> Judgement:
    return ask("This is a red action: it cannot be taken back.") if check.risk == "red" else None


def _rule_of_two(check: Check) -> Judgement:
    if check.session.untrusted and check.session.sensitive and check.tool and check.tool.external:
        return ask(
            "This session has read both untrusted and private text, and this call could carry it out. "
            f"If {check.tool.name} cannot reach an outsider, declare it with external=False."
        )
    return None


TRUST_GATES = (Gate("risk", _red_needs_a_person), Gate("trust", _rule_of_two))
