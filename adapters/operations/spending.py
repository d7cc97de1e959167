from wakelog.adapters.operations.base import Operations


class Spending(Operations): ...
