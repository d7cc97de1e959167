from wakelog.adapters.operations.base import Operations


class Doctor(Operations): ...
