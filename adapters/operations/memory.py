from wakelog.adapters.operations.base import Operations


class Memory(Operations): ...
