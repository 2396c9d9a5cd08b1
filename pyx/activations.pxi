# Activations on a vector, to within a few units in the last place. They saturate cleanly and keep NaN.

cdef struct Exponential:
    vec power, even, odd  # e^x = power * (even + odd) / (even - odd), so sigmoid and tanh need one division in all
    vec n                 # power = 2^n


cdef inline vec rounder() noexcept nogil:
    """To add this large number rounds to an integer n, and leaves n + bias in the lowest bits."""
    return splat(1.5 * (<index>1 << FRACTION_BITS) + EXPONENT_BIAS)


cdef inline Exponential exponential(vec x) noexcept nogil:
    """Writes x as n ln 2 + r, with |r| <= (ln 2) / 2. Then power = 2^n, and the fraction is Padé's for e^r."""
    cdef vec rounded = x * splat(1.4426950408889634) + rounder()
    cdef vec n = rounded - rounder()
    cdef vec r = x - n * splat(0.693359375) + n * splat(2.1219444005469058e-4)  # ln 2 in two parts; the first is exact
    cdef vec r2 = r * r, even = 10 + r2, odd = r * (5 + r2 * splat(1.0 / 12))
    if sizeof(real) == 8:  # degree 6 in place of 3
        even = 1 + r2 * (splat(5.0 / 44) + r2 * (splat(1.0 / 792) + r2 * splat(1.0 / 665280)))
        odd = r * (splat(0.5) + r2 * (splat(1.0 / 66) + r2 * splat(1.0 / 15840)))
    return Exponential(as_exponent(rounded), even, odd, n)


cdef inline vec in_range(vec x) noexcept nogil:
    """At the lower end, the power is exactly 0. At the upper end, it is inf."""
    return at_most(at_least(x, splat(-EXPONENT_BIAS * 0.6931)), splat((EXPONENT_BIAS + 1) * 0.6931))


cdef inline vec exp(vec x) noexcept nogil:
    cdef Exponential e = exponential(in_range(x))
    return e.power * ((e.even + e.odd) / (e.even - e.odd))


cdef inline vec wide_exp(vec x) noexcept nogil:
    """`exp`, right to the ends of the type's range: 2^n is taken as two factors, neither of which overflows."""
    x = at_most(at_least(x, splat(-EXPONENT_BIAS)), splat(EXPONENT_BIAS))
    cdef Exponential e = exponential(x)
    cdef vec first = e.n * splat(0.5) + rounder()
    cdef vec second = (e.n - (first - rounder())) + rounder()
    return (e.even + e.odd) / (e.even - e.odd) * as_exponent(first) * as_exponent(second)


cdef inline vec sigmoid(vec x) noexcept nogil:
    cdef Exponential e = exponential(in_range(-x))
    return (e.even - e.odd) / (e.even - e.odd + e.power * (e.even + e.odd))


cdef inline vec tanh(vec x) noexcept nogil:
    """(e^2x - 1) / (e^2x + 1). Near 0 the power is 1, so nothing cancels."""
    cdef Exponential e = exponential(at_most(at_least(x + x, splat(-40)), splat(40)))
    cdef vec less = e.power - 1, more = e.power + 1
    return (less * e.even + more * e.odd) / (more * e.even + less * e.odd)


cdef inline vec relu(vec x) noexcept nogil:
    return at_least(x, splat(0))


cdef inline vec softplus(vec x) noexcept nogil:
    """log(1 + e^x) = relu(x) + log(1 + e), with e = e^-|x|. That logarithm is 2 (s + s^3 / 3 + s^5 / 5 + ...)."""
    cdef vec e = exp(at_most(x, -x)), s = e / (2 + e), series = splat(0)
    cdef int n
    for n in range(4 * sizeof(real) + 1, 0, -2):  # s <= 1/3, so each term gives over three bits
        series = series * (s * s) + splat(1.0 / n)
    return relu(x) + 2 * s * series
