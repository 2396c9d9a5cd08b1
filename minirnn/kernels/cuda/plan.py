"""Chooses how scan.cu divides a layer among a GPU's blocks, from the shape and the device's limits alone."""

import functools
from typing import NamedTuple

ANY_NUMBER = 1 << 30  # of teams, when each is one block and waits for no other


class Limits(NamedTuple):
    multiprocessors: int
    shared_bytes: int  # the most that one block may ask for
    teams: bool  # whether blocks can be launched together and can post to each other: compute capability 7 and up


class Plan(NamedTuple):
    U: int  # hidden units in a block
    S: int  # room for sequences in a block
    threads: int
    shared_bytes: int
    teams: int  # the most that can be running at once

    def deal(self, B: int) -> tuple[int, int]:
        """How many launches B sequences need, and how many sequences each team then has."""
        launches = up(B, self.teams * self.S)
        return launches, up(B, launches * self.teams) if self.teams < ANY_NUMBER else self.S


def up(a: int, b: int) -> int:
    return -(-a // b)


def _tile(rows: int, cols: int, threads: int) -> tuple[int, int]:
    """For team.cu's Tile: the registers that a thread needs, and the shared floats that a sequence needs."""
    groups = up(rows, 4)
    width = 4 * up(up(cols, max(1, threads // groups)), 4)
    return 4 * width if groups <= threads else 1 << 30, up(cols, width) * (width + 4 * groups)


def _fitting(G: int, H: int, U: int, S: int, limits: Limits) -> Plan | None:
    for threads, spare_registers in [(128, 128), (256, 208), (512, 96)]:  # a block has 65,536, and a thread 255
        registers, floats = map(max, zip(_tile(G * U, H, threads), _tile(H, G * U, threads), strict=True))
        shared_bytes = 4 * (S * floats + threads)
        if registers <= spare_registers and threads >= S * U and shared_bytes <= limits.shared_bytes:
            return Plan(U, S, threads, shared_bytes, teams=limits.multiprocessors // up(H, U) if U < H else ANY_NUMBER)
    return None


@functools.lru_cache(1024)
def plan(G: int, H: int, B: int, limits: Limits) -> Plan | None:
    """None if the layer has to go step by step: its weights fit in no way, or cuBLAS would be quicker."""
    if G * H * H <= 128 * 128:  # small enough for one block, which then waits for nobody
        return _fitting(G, H, H, 1 if B <= 4 * limits.multiprocessors or H > 64 else 4, limits)
    units = [U for U in (128, 64, 32, 16, 8) if limits.teams and U < H <= U * limits.multiprocessors]
    plans = [found for U in units for S in (1, 2, 4, 8, 16) if (found := _fitting(G, H, U, S, limits))]

    def cost(p: Plan, B: int) -> int:
        """Of a step, in multiply-adds: a block's own, its letters, a wait for each of its team, and the barriers."""
        launches, each = p.deal(B)
        return launches * (each * (G * p.U + 64) * H + 1024 * up(H, p.U) + 50_000)

    # The choice is made for the next power of two, so that batches of many sizes share a few kernels.
    best = min(plans, key=lambda p: cost(p, 1 << (B - 1).bit_length()), default=None)
    return best if best and cost(best, B) < 4_000_000 else None
