# exp, sigmoid and tanh on a vector, to within a few units in the last place. They saturate cleanly and keep NaN.

cdef inline vec reduce_exp(vec x, vec* power) noexcept nogil:
    """Writes e^x as 2^n (1 + p), where x = n ln 2 + r and |r| <= (ln 2) / 2. Sets power = 2^n and returns p."""
    # Adding a large number rounds x / ln 2 to the integer n, and leaves n + bias in the lowest bits.
    cdef vec large = splat(1.5 * (<index>1 << FRACTION_BITS) + EXPONENT_BIAS)
    cdef vec rounded = x * splat(1.4426950408889634) + large
    cdef vec n = rounded - large
    cdef vec r = x - n * splat(0.693359375) + n * splat(2.1219444005469058e-4)  # ln 2 in two parts; the first is exact
    power[0] = as_exponent(rounded)

    # Taylor's series, two terms at a time: half the chain of dependent operations that Horner's rule would be.
    cdef int k, degree = 6 if sizeof(real) == 4 else 14
    cdef vec r2 = r * r, series = splat(1 / factorial(degree))
    for k in range(degree - 2, 0, -2):
        series = series * r2 + (splat(1 / factorial(k + 1)) * r + splat(1 / factorial(k)))
    return r + r2 * series


cdef inline double factorial(int n) noexcept nogil:
    cdef double product = 1
    cdef int k
    for k in range(2, n + 1):
        product *= k
    return product


cdef inline vec exp(vec x) noexcept nogil:
    cdef vec power, low = splat(-EXPONENT_BIAS * 0.6931), high = splat((EXPONENT_BIAS + 1) * 0.6931)
    cdef vec p = reduce_exp(at_most(at_least(x, low), high), &power)  # power is exactly 0 at low, and inf at high
    return power * (1 + p)


cdef inline vec sigmoid(vec x) noexcept nogil:
    return 1 / (1 + exp(-x))


cdef inline vec tanh(vec x) noexcept nogil:
    cdef vec power
    cdef vec p = reduce_exp(at_most(at_least(x + x, splat(-40)), splat(40)), &power)
    cdef vec e = power * p + (power - 1)  # e^2x - 1, with no cancellation near 0
    return e / (e + 2)


cdef inline vec relu(vec x) noexcept nogil:
    return at_least(x, splat(0))
