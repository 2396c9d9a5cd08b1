# cython: language_level=3, boundscheck=False, wraparound=False, cdivision=True, cpow=True, auto_pickle=False
"""The CPU kernels. setup.py compiles this one source for each instruction set and each float type.

Notation: T steps, B sequences, I inputs, H hidden units, G gates; a leading d is the gradient of the loss.
Each kernel is a `def` that describes a job, and a `nogil` worker that does one thread's share of it.
`for j from 0 <= j < n by LANES` is range(0, n, LANES), which Cython compiles only for a literal step.
"""
cimport numpy as cnp
from libc.stdint cimport int64_t
from libc.string cimport memcpy, memset
from numpy cimport ndarray

cnp.import_array()

ctypedef int64_t index

cdef extern from "simd.h" nogil:
    ctypedef double real  # float or double: Cython only needs to know that it is a floating-point type
    ctypedef double vec   # Cython sees a number, and the C compiler a register of LANES numbers
    enum:
        LANES
        COLS
        FRACTION_BITS
        EXPONENT_BIAS
    vec splat(real x)
    real lane(vec v, int i)
    real lane_sum(vec v)
    vec held(vec v)
    void four_sums(real* out, const vec* v)
    vec load(const real* p, index n)
    void store(real* p, vec v, index n)
    vec gather(const real* p, index stride, index n)
    void transpose_square(vec* v)
    vec keep_first(vec v, index n, vec rest)
    vec unless_nonpositive(vec test, vec v)
    vec at_least(vec x, vec low)
    vec at_most(vec x, vec high)
    vec vsqrt(vec x)
    vec as_exponent(vec v)
    void prefetch(const real* p)

# Plumbing
include "memory.pxi"
include "allocation.pxi"
include "matrix.pxi"
include "threads.pxi"

# Arithmetic
include "activations.pxi"
include "matmul.pxi"
include "linear.pxi"

# Kernels
include "products.pxi"
include "cells.pxi"
include "scan.pxi"
include "forward.pxi"
include "backward.pxi"
include "blocks.pxi"
include "conv.pxi"
include "depthwise.pxi"
include "rows.pxi"
include "joining.pxi"
include "picking.pxi"
include "sums.pxi"
include "elementwise.pxi"
include "broadcasting.pxi"
include "softmax.pxi"
include "layer_norm.pxi"
include "training.pxi"
include "interpreter.pxi"

# Whole operations in one call, where Python would cost more than the arithmetic
include "shortcuts.pxi"
include "packing.pxi"
include "stack.pxi"
