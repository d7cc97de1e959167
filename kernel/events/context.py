"""Events about the rules that a conversation keeps word for word."""

from wakelog.kernel.events.base import Content, Event


class RulePinned(Event):
    """The owner's own words, which no compaction of this session may drop. Its position names it."""

    type = "rule.pinned"
    text: Content[str] = ""


class RuleUnpinned(Event):
    type = "rule.unpinned"
    rule: int
