"""What a job costs, and how a scan is divided among the threads. Costs are counted in multiply-adds."""

import functools
import math
from typing import NamedTuple

MOVE = 8  # to move a number
PACK = 48  # to pack a weight
UNIT = 300  # for a hidden unit's activations
WAKE = 150_000  # for each further thread in a team
BARRIER = 10_000  # for each thread that meets the others
EXCHANGE = 50  # for a number of h to reach another core
CACHE = 400_000  # bytes of weights that stay in a core's own cache


class Split(NamedTuple):
    groups: int  # each has some of the sequences
    unit_parts: int  # how many threads share a group, by each taking some of the units
    side_by_side: bool  # whether a layer's two directions run at once, on threads of their own


ALONE = Split(1, 1, False)


class Scan(NamedTuple):
    T: int
    B: int
    H: int
    w_ih: int  # how many weights
    w_hh: int
    itemsize: int

    def cost(self, groups: int, unit_parts: int) -> float:
        """Of the busiest thread, with the sequences in groups and each group's units in parts.

        Threads with sequences of their own never wait for each other, but each one packs and reads all of W_hh.
        So sharing the units wins where sequences are few, or where the weights are many and the steps few.
        """
        rows, share = math.ceil(self.B / groups), math.ceil(self.H / 16 / unit_parts) / math.ceil(self.H / 16)
        reading = 3 if share * self.w_hh * self.itemsize <= CACHE else 6  # takes as long as this many rows
        step = share * (rows * (self.w_ih + UNIT * self.H) + max(rows, reading) * self.w_hh)
        meeting = (unit_parts > 1) * (BARRIER * groups * unit_parts + EXCHANGE * rows * self.H)
        return self.T * (step + meeting) + PACK * share * (self.w_ih + self.w_hh) + WAKE * groups * unit_parts


@functools.lru_cache(256)
def cheapest(sizes: tuple[int, ...], directions: int, threads: int) -> Split:
    """`sizes` are those of a `Scan`. More threads only add choices, so they never make it dearer."""
    scan = Scan(*sizes)
    costs = {}
    for groups in range(1, min(threads, scan.B) + 1):
        for parts in range(1, threads // groups + 1):
            costs[Split(groups, parts, False)] = directions * scan.cost(groups, parts)
        if directions == 2 and 2 * groups <= threads:
            costs[Split(groups, 1, True)] = scan.cost(groups, 1) + WAKE * (groups + 1)
    return min(costs, key=costs.__getitem__)
