// What scan.cu is built from: a matrix held in a block's registers, and mailboxes between blocks. float32 only.
// Constants: THREADS in a block, and room for S sequences.

// A ROWS x COLS matrix spread over the block: 4 rows x WIDTH columns in each thread. plan.py mirrors these sizes.
template <int ROWS, int COLS>
struct Tile {
    static constexpr int GROUPS = (ROWS + 3) / 4, MOST_SLICES = THREADS / GROUPS;
    static constexpr int WIDTH = ((COLS + MOST_SLICES - 1) / MOST_SLICES + 3) / 4 * 4;
    static constexpr int SLICES = (COLS + WIDTH - 1) / WIDTH;
    static constexpr int IN = SLICES * WIDTH, OUT = GROUPS * 4;  // the padded lengths of a vector and its product
    float w[4][WIDTH];
    int row, slice;

    template <class At>
    __device__ __forceinline__ Tile(At at) : row(threadIdx.x % GROUPS * 4), slice(threadIdx.x / GROUPS) {
#pragma unroll
        for (int i = 0; i < 4; i++)
#pragma unroll
            for (int j = 0; j < WIDTH; j++)
                w[i][j] = row + i < ROWS && slice * WIDTH + j < COLS ? at(row + i, slice * WIDTH + j) : 0.f;
    }

    // partial[slice][s][:] = this slice's columns times in[s][:]
    __device__ __forceinline__ void multiply(const float* in, float* partial, int sequences) const {
        if (slice >= SLICES) return;
#pragma unroll 1
        for (int s = 0; s < sequences; s++) {
            float a[4] = {};
#pragma unroll
            for (int j = 0; j < WIDTH; j += 4) {
                float4 v = *(const float4*)(in + s * IN + slice * WIDTH + j);
#pragma unroll
                for (int i = 0; i < 4; i++) {
                    a[i] = fmaf(w[i][j + 1], v.y, fmaf(w[i][j], v.x, a[i]));
                    a[i] = fmaf(w[i][j + 3], v.w, fmaf(w[i][j + 2], v.z, a[i]));
                }
            }
            *(float4*)(partial + (slice * S + s) * OUT + row) = make_float4(a[0], a[1], a[2], a[3]);
        }
    }

    __device__ __forceinline__ static float total(const float* partial, int s, int r) {
        float sum = 0;
#pragma unroll
        for (int k = 0; k < SLICES; k++) sum += partial[(k * S + s) * OUT + r];
        return sum;
    }
};

// A letter is a value and its step's stamp in one word, so it needs no fence and no barrier. Boxes start as zeros.
// There are two sets of boxes, used in turn: nobody can post step t + 2 before everybody has read step t.
typedef unsigned long long Letter;

__device__ __forceinline__ void post(Letter* box, float value, int stamp) {
    store_relaxed(box, (Letter)stamp << 32 | __float_as_uint(value));
}

// Waits for `count` letters, at most N, `stride` apart. All the loads are in flight together. The rest of out is 0.
template <int N>
__device__ __forceinline__ void collect(const Letter* box, int stride, int count, int stamp, float* out) {
    Letter got[N];
    for (bool ready = false; !ready;) {
        ready = true;
#pragma unroll
        for (int i = 0; i < N; i++) got[i] = i < count ? load_relaxed(box + i * stride) : (Letter)stamp << 32;
#pragma unroll
        for (int i = 0; i < N; i++) ready &= (int)(got[i] >> 32) == stamp;
    }
#pragma unroll
    for (int i = 0; i < N; i++) out[i] = __uint_as_float((unsigned)got[i]);
}
