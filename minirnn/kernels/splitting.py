"""What a job costs, and how a scan is divided among the threads. Costs are counted in multiply-adds."""

import functools
import math
from typing import NamedTuple

MOVE = 8  # to move a number
PACK = 32  # to pack a weight
UNIT = 300  # for a hidden unit's activations
WAKE = 500_000  # for each further thread in a team, whose data may be in another core's cache
BARRIER = 30_000  # for each thread that meets the others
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
        rows = math.ceil(self.B / groups)
        vectors = math.ceil(self.H / 16)
        share = math.ceil(vectors / unit_parts) / vectors
        is_cached = share * self.w_hh * self.itemsize <= CACHE
        reading = 3 if is_cached else 6  # the weights, which takes as long as this many rows
        step = share * (rows * (self.w_ih + UNIT * 16 * vectors) + max(rows, reading) * self.w_hh)
        if unit_parts > 1:
            step += BARRIER * groups * unit_parts + EXCHANGE * rows * self.H
        if groups > 1 and rows * self.H * self.itemsize < 256:  # the threads' rows of h then share cache lines
            step += BARRIER * groups
        once = PACK * (1 if is_cached else 2) * share * (self.w_ih + self.w_hh) + WAKE * groups * unit_parts
        if groups * unit_parts > 1:
            once += 8 * EXCHANGE * self.B * self.H  # the states and their gradients go out to the threads, and back
        return self.T * step + once


@functools.lru_cache(256)
def cheapest(sizes: tuple[int, ...], directions: int, threads: int) -> Split:
    """`sizes` are those of a `Scan`. More threads only add choices, so they never make it dearer.

    The groups decide the order of some sums. So they do not depend on the directions, which a trace runs one by one.
    """
    scan = Scan(*sizes)
    choices = [(g, parts) for g in range(1, min(threads, scan.B) + 1) for parts in range(1, threads // g + 1)]
    groups, parts = min(choices, key=lambda choice: scan.cost(*choice))
    has_room = directions == 2 and 2 * groups <= threads
    is_quicker = scan.cost(groups, 1) + WAKE * (groups + 1) < 2 * scan.cost(groups, parts)
    return Split(groups, parts, has_room and is_quicker)
