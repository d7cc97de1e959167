from wakelog.adapters.operations.base import Operations


class Trajectories(Operations): ...
