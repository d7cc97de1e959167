from wakelog.adapters.operations.base import Operations


class Caching(Operations): ...
