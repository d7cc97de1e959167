from wakelog.adapters.operations.base import Operations


class History(Operations): ...
