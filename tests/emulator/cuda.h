// Runs CUDA source on the CPU, for tests. Each thread is a coroutine that runs until a barrier or a look in a mailbox.
// Blocks run one after another, or all at once in a cooperative launch. Threads take turns in an order that keeps
// flipping, so that a missing barrier shows, and shared memory starts as NaN.
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <ucontext.h>

#include <functional>
#include <string>
#include <utility>
#include <vector>

#define EMULATED
#define __global__
#define __device__
#define __forceinline__ inline
#define __launch_bounds__(...)
#define __shared__ static  // right while blocks run one at a time. Cooperative kernels use shared_memory()
#define __expf expf

struct dim3 { unsigned x, y; };
struct alignas(16) float4 { float x, y, z, w; };
static dim3 threadIdx, blockIdx, blockDim, gridDim;
static float4 make_float4(float x, float y, float z, float w) { return {x, y, z, w}; }
static float __fdividef(float a, float b) { return a / b; }
static unsigned __float_as_uint(float x) { unsigned u; memcpy(&u, &x, 4); return u; }
static float __uint_as_float(unsigned u) { float x; memcpy(&x, &u, 4); return x; }

struct Block { dim3 index; unsigned waiting, barriers; std::vector<float> shared; };
struct Thread { ucontext_t context; Block* block; unsigned index, barriers; bool done; };
enum { STACK = 1 << 14, GUARD = 1024, OK = 0, DEADLOCK = 1, PAST_SHARED_MEMORY = 2 };
static ucontext_t scheduler;
static Thread* current;
static std::function<void()> body;
static bool progress;

static void yield() { swapcontext(&current->context, &scheduler); }
static float* shared_memory() { return current->block->shared.data(); }
static void store_relaxed(unsigned long long* at, unsigned long long word) { *at = word, progress = true; }
static unsigned long long load_relaxed(const unsigned long long* at) { return yield(), *at; }

static void __syncthreads() {
    Block& block = *current->block;
    progress = true, current->barriers++;
    if (++block.waiting == blockDim.x) block.waiting = 0, block.barriers++;
    yield();
}

static int run_together(unsigned first, unsigned count, long shared_bytes) {
    static std::vector<char> stacks;
    static bool flip;
    std::vector<Block> blocks(count);
    std::vector<Thread> threads(count * blockDim.x);
    if (stacks.size() < threads.size() * STACK) stacks.resize(threads.size() * STACK);
    for (unsigned b = 0; b < count; b++)
        blocks[b] = {{(first + b) % gridDim.x, (first + b) / gridDim.x}, 0, 0, std::vector(shared_bytes / 4 + GUARD, NAN)};
    for (size_t i = 0; i < threads.size(); i++) {
        Thread& t = threads[i];
        t.block = &blocks[i / blockDim.x], t.index = i % blockDim.x;
        getcontext(&t.context);
        t.context.uc_stack = {&stacks[i * STACK], 0, STACK}, t.context.uc_link = &scheduler;
        makecontext(&t.context, +[] { body(), current->done = progress = true; }, 0);
    }
    for (size_t left = threads.size(), idle = 0; left; idle = progress ? 0 : idle + 1) {
        if (idle > 500) return DEADLOCK;
        progress = false, flip = !flip;
        for (size_t i = 0; i < threads.size(); i++) {
            current = &threads[flip ? i : threads.size() - 1 - i];
            if (current->done || current->barriers > current->block->barriers) continue;
            threadIdx = {current->index, 0}, blockIdx = current->block->index;
            swapcontext(&scheduler, &current->context);
            left -= current->done;
        }
    }
    for (Block& block : blocks)
        for (size_t i = shared_bytes / 4; i < block.shared.size(); i++)
            if (!isnan(block.shared[i]) || signbit(block.shared[i])) return PAST_SHARED_MEMORY;
    return OK;
}

template <class... A, size_t... I>
static void call(void (*kernel)(A...), void** arguments, std::index_sequence<I...>) { kernel(*(A*)arguments[I]...); }

// shape is (grid x, grid y, threads, shared bytes, cooperative).
template <class... A>
static int launch(void (*kernel)(A...), const long* shape, void** arguments) {
    gridDim = {(unsigned)shape[0], (unsigned)shape[1]}, blockDim = {(unsigned)shape[2], 1};
    body = [=] { call(kernel, arguments, std::index_sequence_for<A...>()); };
    const unsigned blocks = gridDim.x * gridDim.y, together = shape[4] ? blocks : 1;
    for (unsigned first = 0; first < blocks; first += together)
        if (int fault = run_together(first, together, shape[3])) return fault;
    return OK;
}

// A kernel's parameters as text, such as "*f4 *i8 f8 ", so that a launch's arguments can be checked against them.
template <class T> static std::string kind(T) { return (T(0.5) ? "f" : T(-1) < 0 ? "i" : "u") + std::to_string(sizeof(T)); }
template <class T> static std::string kind(T*) { return "*" + kind(T()); }
template <class... A>
static const char* signature(void (*)(A...)) { return strdup((... + (kind(A()) + " ")).c_str()); }
