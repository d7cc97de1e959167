from wakelog.adapters.operations.base import Operations


class Timers(Operations): ...
