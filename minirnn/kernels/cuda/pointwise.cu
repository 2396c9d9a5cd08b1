// The rest of a training step, one or two launches each. No kernel adds floats atomically, so reruns agree to the bit.

constexpr int THREADS = 128;

// Combines one value from each thread of the block in a fixed order, and gives every thread the result.
template <class T, class Combine>
__device__ T reduce(T value, Combine combine) {
    __shared__ T values[THREADS];
    __syncthreads();
    values[threadIdx.x] = value;
    for (int half = THREADS / 2; half > 0; half /= 2) {
        __syncthreads();
        if (threadIdx.x < half) values[threadIdx.x] = combine(values[threadIdx.x], values[threadIdx.x + half]);
    }
    __syncthreads();
    return values[0];
}

template <class T>
__device__ T block_sum(T value) { return reduce(value, [](T a, T b) { return a + b; }); }

// A bad id becomes -1, which is never read, and is left in `fault` for the host to raise at its next read.
extern "C" __global__ void check_ids(index* ids, index* fault, index count, index low, index high, index ignored) {
    EACH(i, count) {
        index id = ids[i];
        if (id != ignored && (id < low || id >= high)) fault[0] = 1, fault[1] = id, fault[2] = low, fault[3] = high;
        if (id == ignored || id < low || id >= high) ids[i] = -1;
    }
}

extern "C" __global__ void take_rows(real* out, const real* x, const index* ids, index rows, index width) {
    EACH(i, rows * width) out[i] = ids[i / width] < 0 ? 0 : x[ids[i / width] * width + i % width];
}

// A block for each id. The block of an id's first occurrence adds all of that id's rows, in order.
extern "C" __global__ void add_rows(real* out, const real* x, const index* ids, index width) {
    const index first = blockIdx.x, id = ids[first];
    int earlier = 0;
    for (index i = threadIdx.x; i < first; i += THREADS) earlier += ids[i] == id;
    if (block_sum(earlier) > 0 || id < 0) return;
    for (index j = threadIdx.x; j < width; j += THREADS) {
        real total = out[id * width + j];
#pragma unroll 8
        for (index i = first; i < gridDim.x; i++)
            if (ids[i] == id) total += x[i * width + j];
        out[id * width + j] = total;
    }
}

extern "C" __global__ void rectify(real* out, const real* x, const real* test, index count) {
    EACH(i, count) out[i] = test[i] <= 0 ? 0 : x[i];
}

extern "C" __global__ void dropout_mask(real* out, index count, index seed, index threshold, double scale) {
    EACH(i, count) {
        unsigned long long z = seed + i * 0x9E3779B97F4A7C15ull;
        z = (z ^ z >> 30) * 0xBF58476D1CE4E5B9ull;
        z = (z ^ z >> 27) * 0x94D049BB133111EBull;
        out[i] = (index)(z >> 32) >= threshold ? (real)scale : 0;
    }
}

// A block for each row. A target of -1 gives zeros.
extern "C" __global__ void cross_entropy(real* losses, real* dlogits, const real* logits, const index* targets, index C) {
    const index row = blockIdx.x, target = targets[row];
    const real* z = logits + row * C;
    real top = z[0], total = 0;
    for (index j = threadIdx.x; j < C; j += THREADS) top = fmax(top, z[j]);
    top = reduce(top, [](real a, real b) { return fmax(a, b); });
    for (index j = threadIdx.x; j < C; j += THREADS) total += exp(z[j] - top);  // at most 1, so nothing overflows
    total = block_sum(total);
    if (threadIdx.x == 0) losses[row] = target < 0 ? 0 : log(total) + (top - z[target]);
    for (index j = threadIdx.x; dlogits && j < C; j += THREADS)
        dlogits[row * C + j] = target < 0 ? 0 : exp(z[j] - top) / total - (j == target);  // softmax - onehot
}

// Clipping takes all the gradients at once. Row blockIdx.y of the table is one's address and its size.
extern "C" __global__ void sum_squares(double* partial, const index* table) {
    const real* grad = (const real*)table[2 * blockIdx.y];
    double total = 0;
    EACH(i, table[2 * blockIdx.y + 1]) total += (double)grad[i] * grad[i];
    total = block_sum(total);
    if (threadIdx.x == 0) partial[blockIdx.y * gridDim.x + blockIdx.x] = total;
}

extern "C" __global__ void scale_to_norm(real* norm, const double* partial, const index* table, double max_norm) {
    real* grad = (real*)table[2 * blockIdx.y];
    double total = 0;
    for (index i = threadIdx.x; i < gridDim.x * gridDim.y; i += THREADS) total += partial[i];
    const double length = sqrt(block_sum(total)), scale = max_norm / (length + 1e-6);
    if (blockIdx.x + blockIdx.y + threadIdx.x == 0) *norm = length;
    if (!(length + 1e-6 <= max_norm)) EACH(i, table[2 * blockIdx.y + 1]) grad[i] *= (real)scale;
}

// Row blockIdx.y of the table is the addresses of one parameter's four arrays, and their size.
// The host has folded the bias corrections into step_size and v_scale.
extern "C" __global__ void adam(const index* table, double step_size, double v_scale, double beta1, double beta2,
                                double eps, double shrink) {
    const index* row = table + 5 * blockIdx.y;
    real *p = (real*)row[0], *m = (real*)row[2], *v = (real*)row[3];
    const real* grad = (const real*)row[1];
    EACH(i, row[4]) {
        m[i] = (real)beta1 * m[i] + (real)(1 - beta1) * grad[i];
        v[i] = (real)beta2 * v[i] + (real)(1 - beta2) * grad[i] * grad[i];
        p[i] = (real)shrink * p[i] - (real)step_size * m[i] / (sqrt(v[i] * (real)v_scale) + (real)eps);
    }
}
