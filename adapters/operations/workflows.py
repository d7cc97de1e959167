"""Workflows that are under way."""

from wakelog.adapters.operations.base import Operations


class Workflows(Operations): ...
