"""What a feature wants the model to keep, word for word, when earlier turns are dropped."""

from dataclasses import dataclass, field

from wakelog.kernel.prefixes import SectionMaker


@dataclass
class Pins:
    """It is in `host.parts[Pins]`. Append `(tx, session) -> Section | None` to `providers`.

    A provider runs only when turns are dropped. Fence foreign text, list its sources, and put the most
    important first: a section that would crowd the window is cut at its end.
    """

    providers: list[SectionMaker] = field(default_factory=list)
