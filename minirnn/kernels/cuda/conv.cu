// Temporal convolution, as products over shifted windows of the input as it lies. pyx/conv.pxi explains the taps.
// A block of 16 x 16 threads computes a 64 x 64 tile of a product, 4 x 4 numbers in each thread.

constexpr int TILE = 64, DEPTH = 16, SIDE = 16, EACH_WAY = TILE / SIDE;

struct Sums {
    real total[EACH_WAY][EACH_WAY];

    // total += the sum over k < depth of a(i, k) * b(k, j). `along_k` says which way a lies in memory.
    template <class A, class B>
    __device__ __forceinline__ void add_product(A a, B b, index depth, bool along_k) {
        __shared__ real a_tile[DEPTH][TILE + 1], b_tile[DEPTH][TILE];
        for (index k0 = 0; k0 < depth; k0 += DEPTH) {
            for (int at = threadIdx.x; at < DEPTH * TILE; at += SIDE * SIDE) {
                int k = along_k ? at % DEPTH : at / TILE, i = along_k ? at / DEPTH : at % TILE;
                a_tile[k][i] = k0 + k < depth ? a(i, k0 + k) : 0;
                b_tile[at / TILE][at % TILE] = k0 + at / TILE < depth ? b(k0 + at / TILE, at % TILE) : 0;
            }
            __syncthreads();
#pragma unroll
            for (int k = 0; k < DEPTH; k++)
                each([&](int i, int j, real& sum) { sum += a_tile[k][i] * b_tile[k][j]; });
            __syncthreads();
        }
    }

    // Calls use(i, j, sum) for each of this thread's places in the tile.
    template <class Use>
    __device__ __forceinline__ void each(Use use) {
#pragma unroll
        for (int i = 0; i < EACH_WAY; i++)
#pragma unroll
            for (int j = 0; j < EACH_WAY; j++)
                use(threadIdx.x / SIDE + i * SIDE, threadIdx.x % SIDE + j * SIDE, total[i][j]);
    }
};

// Takes the next coordinate off a block's number, since only one dimension of a grid can be large.
__device__ __forceinline__ index next_of(index& block, index count) {
    index coordinate = block % count;
    block /= count;
    return coordinate;
}

// y is (rows, groups * O), x is (any, groups * I), and w is (K, groups, I, O).
extern "C" __global__ void __launch_bounds__(SIDE * SIDE)
conv(real* y, const real* x, const real* w, const real* bias, const index* taps, index K, index rows, index groups,
     index I, index O) {
    index block = blockIdx.x;
    const index o0 = next_of(block, (O + TILE - 1) / TILE) * TILE, g = next_of(block, groups), r0 = block * TILE;
    Sums sums = {};
    for (index k = 0; k < K; k++) {
        const index to = taps[3 * k], source = taps[3 * k + 1], count = taps[3 * k + 2];
        if (r0 + TILE <= to || r0 >= to + count) continue;
        auto frame = [&](int i, index c) -> real {
            index n = r0 + i - to;
            return 0 <= n && n < count ? x[((source + n) * groups + g) * I + c] : 0;
        };
        auto weight = [&](index c, int j) -> real { return o0 + j < O ? w[((k * groups + g) * I + c) * O + o0 + j] : 0; };
        sums.add_product(frame, weight, I, true);
    }
    sums.each([&](int i, int j, real& sum) {
        if (r0 + i < rows && o0 + j < O) y[((r0 + i) * groups + g) * O + o0 + j] = sum + (bias ? bias[g * O + o0 + j] : 0);
    });
}

// dw is (parts, groups * O, I, K). Each part sums over its own share of the rows, and they are added afterwards.
extern "C" __global__ void __launch_bounds__(SIDE * SIDE)
conv_weights(real* dw, const real* x, const real* dy, const index* taps, index K, index parts, index groups, index I,
             index O) {
    index block = blockIdx.x;
    const index i0 = next_of(block, (I + TILE - 1) / TILE) * TILE, o0 = next_of(block, (O + TILE - 1) / TILE) * TILE;
    const index k = next_of(block, K), g = next_of(block, groups), part = block;
    const index first = taps[3 * k + 2] * part / parts, count = taps[3 * k + 2] * (part + 1) / parts - first;
    const index to = taps[3 * k] + first, source = taps[3 * k + 1] + first;
    auto gradient = [&](int o, index n) -> real { return o0 + o < O ? dy[((to + n) * groups + g) * O + o0 + o] : 0; };
    auto frame = [&](index n, int i) -> real { return i0 + i < I ? x[((source + n) * groups + g) * I + i0 + i] : 0; };
    Sums sums = {};
    sums.add_product(gradient, frame, count, false);
    sums.each([&](int o, int i, real& sum) {
        if (o0 + o < O && i0 + i < I) dw[(((part * groups + g) * O + o0 + o) * I + i0 + i) * K + k] = sum;
    });
}
