"""Where another feature puts what is still open, to be shown beside the hot notes."""

from dataclasses import dataclass, field

from wakelog.kernel.prefixes import SectionMaker


@dataclass
class OpenItems:
    """It is in `host.parts[OpenItems]`. Append `(tx, session) -> Section | None` to `providers`.

    A provider runs at each turn of a session that gets private notes, and the items are told as a note
    whenever their text has changed. An untrusted section is left out unless the session is untrusted
    already, so name an outsider's item by its id rather than by their words.
    """

    providers: list[SectionMaker] = field(default_factory=list)
