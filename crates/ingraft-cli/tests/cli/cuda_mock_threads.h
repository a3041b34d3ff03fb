// CUDA's thread model on one CPU thread, for the kernels that `cuda_mock.cpp` compiles.
//
// Blocks and their threads run in reverse order. A thread that reaches a barrier keeps its stack, and the
// next thread starts on another.

// The checked `longjmp` refuses to change stacks.
#undef _FORTIFY_SOURCE
#include <math.h>
#include <setjmp.h>
#include <string.h>
#include <ucontext.h>

#include <functional>
#include <tuple>
#include <vector>

#define __device__
#define __global__
#define __grid_constant__
#define __forceinline__ inline
#define __launch_bounds__(count)
#define __shared__ static
#define __popc __builtin_popcount

using Work = std::function<void()>;

namespace {
struct { unsigned x; } blockIdx, threadIdx;

unsigned __float_as_uint(float value) { unsigned bits; return memcpy(&bits, &value, 4), bits; }
float __uint_as_float(unsigned bits) { float value; return memcpy(&value, &bits, 4), value; }

// `swapcontext` makes a system call, so it only starts a fiber, and `_longjmp` switches to it later.
struct Fiber {
    jmp_buf registers;
    bool is_started;
    char stack[(1 << 16) + 48];
};
Fiber fibers[256], scheduler, *running_fiber = &scheduler;
std::vector<Fiber*> blocked_fibers;
unsigned unstarted_count;
Work run_thread;

void run_unstarted_threads();

__attribute__((noinline)) void switch_fiber(Fiber* fiber) {
    if (_setjmp(running_fiber->registers)) return;
    running_fiber = fiber;
    if (fiber == &scheduler || fiber->is_started) _longjmp(fiber->registers, 1);
    fiber->is_started = true;
    ucontext_t context;
    getcontext(&context);
    context.uc_stack = {fiber->stack, 0, sizeof fiber->stack};
    makecontext(&context, run_unstarted_threads, 0);
    setcontext(&context);
}

void run_unstarted_threads() {
    for (;; switch_fiber(&scheduler))
        while (unstarted_count > 0) threadIdx.x = --unstarted_count, run_thread();
}

void __syncthreads() {
    const unsigned index = threadIdx.x;
    blocked_fibers.push_back(running_fiber);
    switch_fiber(&scheduler);
    threadIdx.x = index;
}

void run_block() {
    unstarted_count = 256;
    for (Fiber* fiber = fibers; unstarted_count > 0; fiber++) switch_fiber(fiber);
    while (!blocked_fibers.empty()) {
        // A barrier that only some threads reach is undefined.
        if (blocked_fibers.size() != 256) abort();
        for (Fiber* fiber : std::vector(std::move(blocked_fibers))) switch_fiber(fiber);
    }
}

template <class... Parameters>
Work bind_kernel(void (*kernel)(Parameters...), unsigned block_count, void** arguments) {
    const std::tuple<Parameters...> values{*static_cast<Parameters*>(*arguments++)...};
    return [=] {
        run_thread = [&] { std::apply(kernel, values); };
        for (blockIdx.x = block_count; blockIdx.x-- > 0;) run_block();
    };
}
}
