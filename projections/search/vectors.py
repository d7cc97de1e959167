"""Compares a query's vector with all stored ones, which are mirrored in memory. Imported only on use.

Vectors are stored as whole numbers, small enough that their products are exact in 32-bit floats.
A similarity therefore never depends on the order in which vectors arrived.
"""

import threading
from collections.abc import Sequence

import numpy as np

from wakelog.projections.search.candidates import Visible
from wakelog.projections.search.tables import Tables

_NORM = 2048
_NO_SCOPE = -1
_ROWS_PER_READ = 4096


def pack(vector: Sequence[float]) -> bytes:
    values = np.asarray(vector, dtype=np.float64)
    length = np.linalg.norm(values)
    if not 0 < length < np.inf:
        raise ValueError("A vector must be finite and not all zeros.")
    return bytes(np.rint(values * (_NORM / length)).astype("<i2").tobytes())


class Closeness:
    """Similarity to one query, scaled so that the mean visible record has 0 and the closest has 1."""

    def __init__(self, ids: np.ndarray, similarity: np.ndarray) -> None:
        order = np.argsort(ids, kind="stable")
        self._ids = ids[order]
        centred = similarity[order].astype(np.float64) - similarity.mean(dtype=np.float64)
        self._values = centred / (centred.max() or 1)

    def nearest(self, limit: int) -> list[int]:
        cut = np.partition(self._values, -limit)[-limit] if limit < len(self._values) else -np.inf
        (near,) = np.nonzero(self._values >= cut)
        return list(self._ids[near[np.argsort(self._values[near], kind="stable")[::-1][:limit]]].tolist())

    def of(self, ids: list[int]) -> dict[int, float]:
        """Leaves out records that have no vector yet."""
        rows = np.searchsorted(self._ids, ids).clip(max=len(self._ids) - 1)
        rows = rows[self._ids[rows] == ids]
        return dict(zip(self._ids[rows].tolist(), self._values[rows].tolist(), strict=True))


class Mirror:
    """Follows the vectors table, where each change, a removal too, is a row with a later serial.

    The random stamp of the last row read tells whether that history still stands after a rollback.
    """

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._reset(0)

    def compare(self, tables: Tables, visible: Visible, vector: Sequence[float]) -> Closeness | None:
        with self._lock:
            self._catch_up(tables, len(vector))
            used = len(self._rows)
            ids, scopes = self._keys[:used].T
            shown = np.isin(scopes, visible.scopes) & (ids <= visible.last_id)
            if not shown.any():
                return None
            query = np.frombuffer(pack(vector), "<i2").astype(np.float32)
            return Closeness(ids[shown], (self._matrix[:used] @ query)[shown])

    def _reset(self, dimensions: int) -> None:
        self._serial, self._stamp = 0, None
        self._rows: dict[int, int] = {}
        self._keys = np.zeros((0, 2), np.int64)
        self._matrix = np.zeros((0, dimensions), np.float32)

    def _catch_up(self, tables: Tables, dimensions: int) -> None:
        stamp = tables.run("SELECT stamp FROM @_vectors WHERE serial = :last", last=self._serial).scalar()
        if stamp is None or stamp != self._stamp:
            self._reset(dimensions)
        changes = tables.run(
            "SELECT serial, stamp, id, scope, vector FROM @_vectors WHERE serial > :last ORDER BY serial",
            last=self._serial,
        )
        for serial, stamp, id_, scope, packed in changes.yield_per(_ROWS_PER_READ):
            row = self._rows.setdefault(id_, len(self._rows))
            if row == len(self._keys):
                more = ((0, row // 2 + 64), (0, 0))
                self._keys, self._matrix = np.pad(self._keys, more), np.pad(self._matrix, more)
            self._keys[row] = id_, scope if packed else _NO_SCOPE
            self._matrix[row] = np.frombuffer(packed, "<i2") if packed else 0
            self._serial, self._stamp = serial, stamp
