from wakelog.adapters.operations.base import Operations


class Pending(Operations): ...
