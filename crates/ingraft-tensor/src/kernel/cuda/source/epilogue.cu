// What every kernel shares: vector access, block sums, and the epilogue, which applies a chain of
// formulas to a kernel's result before it is stored. Matrices are row-major.
//
// No kernel uses an atomic sum, and the order of every sum depends on the shapes alone, so two runs
// give the same bytes.

typedef unsigned long long Size;
typedef unsigned short Bf16;

#define KERNEL extern "C" __global__ void __launch_bounds__(BLOCK_SIZE)
#define INLINE __device__ __forceinline__
#define UNROLLED(index, count) _Pragma("unroll") for (int index = 0; index < (count); index++)

// WIDTH consecutive entries, which one instruction loads or stores.
template <class Entry, int WIDTH>
struct alignas(sizeof(Entry) * WIDTH < 16 ? sizeof(Entry) * WIDTH : 16) Vector {
    Entry entries[WIDTH];
    INLINE Entry& operator[](int index) { return entries[index]; }
    INLINE const Entry& operator[](int index) const { return entries[index]; }
};

template <int WIDTH, class Entry>
INLINE Vector<Entry, WIDTH> load_vector(const Entry* address) {
    return *reinterpret_cast<const Vector<Entry, WIDTH>*>(address);
}

template <int WIDTH, class Entry>
INLINE void store_vector(Entry* address, const Vector<Entry, WIDTH>& vector) {
    *reinterpret_cast<Vector<Entry, WIDTH>*>(address) = vector;
}

// Rounds to nearest, ties to even. Compute capability 7 has no instruction for it.
INLINE Bf16 round_to_bf16(float value) {
#if __CUDA_ARCH__ >= 800
    Bf16 rounded;
    asm("cvt.rn.bf16.f32 %0, %1;" : "=h"(rounded) : "f"(value));
    return rounded;
#else
    const unsigned bits = __float_as_uint(value);
    return value != value ? 0x7fff : (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
#endif
}

INLINE Size get_thread_index() { return (Size)blockIdx.x * BLOCK_SIZE + threadIdx.x; }

// Adds to `sum` that of the threads `step`, 2 `step`, ... further on, below `span`. Both are powers
// of two. Every thread of the block must call it.
template <int WIDTH>
INLINE void sum_over_threads(Vector<float, WIDTH>& sum, unsigned step, unsigned span) {
    __shared__ float exchange[WIDTH][BLOCK_SIZE];
    for (unsigned offset = span / 2; offset >= step; offset /= 2) {
        const unsigned position = threadIdx.x & (span - 1);
        if (position >= offset && position < 2 * offset)
            UNROLLED(k, WIDTH) exchange[k][threadIdx.x] = sum[k];
        __syncthreads();
        if (position < offset) UNROLLED(k, WIDTH) sum[k] += exchange[k][threadIdx.x + offset];
    }
}

namespace formula {
INLINE float select(bool condition, float then, float otherwise) {
    return condition ? then : otherwise;
}
// It saturates as the CPU's does, and keeps a NaN.
INLINE float exp(float x) { return expf(x < -87.0f ? -87.0f : x > 88.0f ? 88.0f : x); }
INLINE float ln(float x) { return logf(x); }
INLINE float sqrt(float x) { return sqrtf(x); }

#define FORMULA(code, value)                              \
    case code:                                            \
        UNROLLED(k, WIDTH) {                              \
            const float x = xs[k], y = ys[k], a = as[k];  \
            xs[k] = value;                                \
        }                                                 \
        break;

template <int WIDTH>
INLINE void apply(unsigned code, Vector<float, WIDTH>& xs, const Vector<float, WIDTH>& ys,
                  const Vector<float, WIDTH>& as) {
    switch (code) { FORMULAS }
}
}

// `Seed::uniform`
INLINE float draw_uniform(Size seed, Size index) {
    Size z = seed + (index + 1) * 0x9e3779b97f4a7c15ULL;
    z = (z ^ (z >> 30)) * 0xbf58476d1ce4e5b9ULL;
    z = (z ^ (z >> 27)) * 0x94d049bb133111ebULL;
    return ((float)(int)((z ^ (z >> 31)) >> 41) + 0.5f) / 8388608.0f;
}

// The layouts below are those that `expression.rs` writes.
enum OperandKind : unsigned { CONSTANT, ONE_PER_ROW, ONE_PER_COLUMN, DRAWS };

struct Operand {
    // The bits of a constant, or the address of a matrix or of a seed.
    Size word;
    OperandKind kind;
    // 0 repeats the first row.
    unsigned row_stride;
};

struct Operation {
    Size code;
    Operand y, a;
};

struct Epilogue {
    // Either is null if nothing reads it.
    float* f32_output;
    Bf16* bf16_output;
    Size row_count, column_count, operation_count;
    Operation operations[MAX_OPERATIONS];
};

// Must be a kernel's last parameter.
#define EPILOGUE const __grid_constant__ Epilogue output

template <int WIDTH>
INLINE Vector<float, WIDTH> load_operand(const Operand& operand, Size row, Size column) {
    const float* entries = reinterpret_cast<const float*>(operand.word);
    const Size first = row * operand.row_stride;
    if (operand.kind == ONE_PER_COLUMN) return load_vector<WIDTH>(entries + first + column);
    Vector<float, WIDTH> values;
    if (operand.kind == DRAWS) {
        const Size seed = *reinterpret_cast<const Size*>(operand.word);
        UNROLLED(k, WIDTH) values[k] = draw_uniform(seed, first + column + k);
    } else {
        const float value = operand.kind == CONSTANT ? __uint_as_float(operand.word) : entries[first];
        UNROLLED(k, WIDTH) values[k] = value;
    }
    return values;
}

template <int WIDTH>
INLINE void store_result(const Epilogue& output, Size row, Size column, Vector<float, WIDTH> values) {
#pragma unroll 1
    for (unsigned index = 0; index < output.operation_count; index++) {
        const Operation& operation = output.operations[index];
        formula::apply(operation.code, values, load_operand<WIDTH>(operation.y, row, column),
                       load_operand<WIDTH>(operation.a, row, column));
    }
    if (output.f32_output)
        store_vector(output.f32_output + row * output.column_count + column, values);
    if (output.bf16_output) {
        Vector<Bf16, WIDTH> rounded;
        UNROLLED(k, WIDTH) rounded[k] = round_to_bf16(values[k]);
        store_vector(output.bf16_output + row * output.column_count + column, rounded);
    }
}

INLINE void store_result(const Epilogue& output, Size row, Size column, float value) {
    store_result<1>(output, row, column, {{value}});
}

// Defines the `row` and `column` of this thread's `width` results, or ends a thread that has none.
#define LOCATE_RESULT(width)                                                     \
    const Size row = get_thread_index() / (output.column_count / (width));       \
    const Size column = get_thread_index() * (width) - row * output.column_count; \
    if (row >= output.row_count) return
