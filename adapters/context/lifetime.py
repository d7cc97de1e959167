"""How long a provider should keep its cache, from how often the agent has lately been woken."""

from collections.abc import Sequence
from functools import lru_cache
from itertools import pairwise

from wakelog.kernel.events.sessions import SessionOpened
from wakelog.kernel.folds import Fold
from wakelog.kernel.loop import Conversation
from wakelog.kernel.models import CacheLifetime
from wakelog.kernel.transaction import Transaction
from wakelog.projections.conversation import REMEMBERED_WAKES, LongConversation

SHORT_MS = 5 * 60_000
LONG_MS = 60 * 60_000
# In units of the input price: a read costs 0.1, and a write 1.25 for five minutes or 2 for an hour.
SAVED_BY_A_HIT = 1.25 - 0.1
PREMIUM = 2 - 1.25
NEW_SHARE = 0.2
"""How much of a prompt is taken to be new at each wake, and so written even after a hit."""

OPENINGS: Fold[tuple[int, ...]] = Fold(
    "session openings",
    "world",
    tuple[int, ...],
    (SessionOpened,),
    lambda record: (record.event.agent,) if record.event.mode == "live" else (),
    lambda times, record: (*(times or ()), record.at)[-REMEMBERED_WAKES:],
)


def cache_lifetime(tx: Transaction, session: Conversation) -> CacheLifetime:
    """A session that was woken before goes by its own pace; a new one shares only its agent's prefix."""
    if isinstance(session, LongConversation) and len(session.wakes) > 1:
        return cheaper_lifetime(tuple(session.wakes))
    return cheaper_lifetime(tx.get(OPENINGS, session.agent) or ())


@lru_cache(1024)
def cheaper_lifetime(wakes: Sequence[int]) -> CacheLifetime:
    gain = 0.0
    for earlier, later in pairwise(wakes):
        if later - earlier >= LONG_MS:
            gain -= PREMIUM
        else:
            gain += (SAVED_BY_A_HIT if later - earlier >= SHORT_MS else 0) - PREMIUM * NEW_SHARE
    return "1h" if gain > 0 else "5m"
