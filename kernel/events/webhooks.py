"""Events about webhooks, besides the input itself."""

from wakelog.kernel.events.base import Event


class BodySeen(Event):
    """The first sight of a body whose signature covers neither an id nor a time."""

    type = "webhook.body_seen"
    token: str
