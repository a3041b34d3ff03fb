// InfoNCE's two sums over all pairs on Hopper's tensor cores (`wgmma`, PTX ISA 8.0). The formulas
// are in `cpu/info_nce.rs`. A tile of the similarity matrix exists only in registers.
//
// A block keeps one tile of 128 rows in shared memory, and at step s multiplies it with the tile s
// further on, cyclically. Its two warpgroups take 64 rows each, and alternate at the tensor cores so
// that one's exponentials overlap the other's products. A kernel's name ends in the padded row width.

constexpr int TILE_ROWS = 128, PANEL_COLUMNS = 64, PANEL_BYTES = TILE_ROWS * PANEL_COLUMNS * 2;
constexpr int WARP_COUNT = BLOCK_SIZE / 32;
constexpr float LOG2_E = 1.44269504f;

// Rounds `z` into the layout that `wgmma` reads, so that a tile is one contiguous copy: panels of 64
// columns, with each row's 16-byte chunks in the 128-byte swizzle. The padding is zero.
KERNEL pack_tiles(Bf16* tiles, const float* z, Size row_count, Size column_count, Size width) {
    const Size row = get_thread_index() / (width / 8), chunk = get_thread_index() % (width / 8);
    Vector<Bf16, 8> packed = {};
    UNROLLED(k, 8) if (row < row_count && chunk * 8 + k < column_count)
        packed[k] = round_to_bf16(z[row * column_count + chunk * 8 + k]);
    const Size panel = row / TILE_ROWS * (width / PANEL_COLUMNS) + chunk / 8;
    store_vector(tiles + (panel * TILE_ROWS + row % TILE_ROWS) * PANEL_COLUMNS + (chunk ^ row) % 8 * 8, packed);
}

// A 64 × 128 block of a warpgroup. Entries 4 j + {0, 1} of a thread are in its first row, at the
// columns 8 j + 2 (lane % 4) + {0, 1}. The next two are eight rows lower.
typedef float Fragment[64];

#define OPERANDS_4(d, i) "+f"(d[i]), "+f"(d[i + 1]), "+f"(d[i + 2]), "+f"(d[i + 3])
#define OPERANDS_16(d, i) OPERANDS_4(d, i), OPERANDS_4(d, i + 4), OPERANDS_4(d, i + 8), OPERANDS_4(d, i + 12)
#define OPERANDS_64(d) OPERANDS_16(d, 0), OPERANDS_16(d, 16), OPERANDS_16(d, 32), OPERANDS_16(d, 48)
#define TEN_REGISTERS(t) "%" #t "0,%" #t "1,%" #t "2,%" #t "3,%" #t "4,%" #t "5,%" #t "6,%" #t "7,%" #t "8,%" #t "9,"
#define WGMMA                                                                                \
    "wgmma.mma_async.sync.aligned.m64n128k16.f32.bf16.bf16 {" TEN_REGISTERS() TEN_REGISTERS(1) \
    TEN_REGISTERS(2) TEN_REGISTERS(3) TEN_REGISTERS(4) TEN_REGISTERS(5) "%60,%61,%62,%63},"

INLINE unsigned get_shared_address(const void* pointer) { return __cvta_generic_to_shared(pointer); }

// The next panel is PANEL_BYTES further on, and the next eight rows 1024 bytes.
INLINE Size describe_matrix(unsigned address) {
    return (address & 0x3ffff) >> 4 | Size(PANEL_BYTES >> 4) << 16 | Size(1024 >> 4) << 32 | 1ULL << 62;
}

// The compiler does not know that `wgmma` is asynchronous, and must not move a use across its wait.
INLINE void pin_registers(Fragment& fragment) { asm volatile("" : OPERANDS_64(fragment) : : "memory"); }
INLINE void begin_products() { asm volatile("wgmma.fence.sync.aligned;" : : : "memory"); }
// Waits for all committed groups of products but the last PENDING_COUNT.
template <int PENDING_COUNT>
INLINE void wait_for_products() { asm volatile("wgmma.wait_group.sync.aligned %0;" : : "n"(PENDING_COUNT) : "memory"); }
INLINE void commit_products() {
    asm volatile("wgmma.commit_group.sync.aligned;" : : : "memory");
    if (BLOCKING_PRODUCTS) wait_for_products<0>();
}

// Named barriers 3 and 4 order the warpgroups' products. Every turn that is granted must be waited for.
INLINE void wait_for_turn(unsigned warpgroup) { asm volatile("bar.sync %0, 256;" : : "r"(3 + warpgroup) : "memory"); }
INLINE void grant_turn(unsigned warpgroup) { asm volatile("bar.arrive %0, 256;" : : "r"(3 + warpgroup) : "memory"); }

INLINE float compute_exp2(float exponent) {
    float power;
    asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(power) : "f"(exponent));
    return power;
}

INLINE void wait_for_copy(const Size& barrier, unsigned phase) {
    asm volatile(
        "{ .reg .pred done; RETRY: mbarrier.try_wait.parity.shared::cta.b64 done, [%0], %1; @!done bra RETRY; }"
        : : "r"(get_shared_address(&barrier)), "r"(phase) : "memory");
}

// `barrier` counts the bytes as they arrive.
INLINE void start_copy(unsigned destination, const void* source, unsigned byte_count, const Size& barrier) {
    asm volatile("cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1], %2, [%3];"
                 : : "r"(destination), "l"(source), "r"(byte_count), "r"(get_shared_address(&barrier)) : "memory");
}

// The steps from `first_step` to `end_step` are divided among the blocks that share a tile.
struct Schedule {
    unsigned tile_count, tile, split, first_step, end_step;

    INLINE Schedule(unsigned row_count, unsigned first, unsigned end) {
        tile_count = (row_count + TILE_ROWS - 1) / TILE_ROWS;
        tile = blockIdx.x % tile_count;
        split = blockIdx.x / tile_count;
        const unsigned split_count = gridDim.x / tile_count;
        first_step = first + (end - first) * split / split_count;
        end_step = first + (end - first) * (split + 1) / split_count;
    }
    INLINE unsigned get_other_tile(unsigned step) const {
        return tile + step < tile_count ? tile + step : tile + step - tile_count;
    }
    // The first of this thread's two rows.
    INLINE unsigned get_row() const { return tile * TILE_ROWS + threadIdx.x / 32 * 16 + threadIdx.x % 32 / 4; }
};

// A block's tiles in shared memory: a ring buffer of STAGE_COUNT for the next steps, and then its own.
// Each comes with its rows' entries of `inverse_sums`, unless that is null.
template <int WIDTH, int STAGE_COUNT>
struct TileRing {
    static constexpr unsigned TILE_BYTES = TILE_ROWS * WIDTH * 2;
    struct State {
        alignas(16) float inverse_sums[STAGE_COUNT + 1][TILE_ROWS];
        Size barriers[STAGE_COUNT + 1];
        unsigned release_counts[STAGE_COUNT];
    };
    State& state;
    const Schedule& schedule;
    const Bf16* tiles;
    const float* inverse_sums;
    unsigned base, warpgroup;

    INLINE TileRing(State& state, const Schedule& schedule, const Bf16* tiles, const float* inverse_sums)
        : state(state), schedule(schedule), tiles(tiles), inverse_sums(inverse_sums) {
        extern __shared__ char dynamic_memory[];
        // The swizzle repeats every 1024 bytes.
        base = (get_shared_address(dynamic_memory) + 1023) & ~1023u;
        if (threadIdx.x == 0) {
            UNROLLED(stage, STAGE_COUNT + 1) asm volatile("mbarrier.init.shared::cta.b64 [%0], 1;"
                                                          : : "r"(get_shared_address(&state.barriers[stage])) : "memory");
            asm volatile("fence.proxy.async.shared::cta;" : : : "memory");
            load_tile(STAGE_COUNT, schedule.tile);
            UNROLLED(stage, STAGE_COUNT) {
                state.release_counts[stage] = 0;
                if (schedule.first_step + stage < schedule.end_step)
                    load_tile(stage, schedule.get_other_tile(schedule.first_step + stage));
            }
        }
        __syncthreads();
        // The shuffle tells the compiler that the value is the same throughout a warp.
        warpgroup = __shfl_sync(~0u, threadIdx.x / 128, 0);
        wait_for_copy(state.barriers[STAGE_COUNT], 0);
    }

    // The stage's barrier completes a phase when all the bytes have arrived.
    INLINE void load_tile(unsigned stage, unsigned tile) const {
        const Size& barrier = state.barriers[stage];
        asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;"
                     : : "r"(get_shared_address(&barrier)), "r"(TILE_BYTES + (inverse_sums ? TILE_ROWS * 4 : 0)) : "memory");
        start_copy(base + stage * TILE_BYTES, tiles + (Size)tile * TILE_ROWS * WIDTH, TILE_BYTES, barrier);
        if (inverse_sums)
            start_copy(get_shared_address(state.inverse_sums[stage]), inverse_sums + tile * TILE_ROWS, TILE_ROWS * 4, barrier);
    }

    INLINE unsigned get_stage(unsigned step) const { return (step - schedule.first_step) % STAGE_COUNT; }
    INLINE Size describe_tile(unsigned step) const { return describe_matrix(base + get_stage(step) * TILE_BYTES); }
    INLINE void wait_for_tile(unsigned step) const {
        wait_for_copy(state.barriers[get_stage(step)], (step - schedule.first_step) / STAGE_COUNT % 2);
    }

    // Commits the product of this warpgroup's rows with those of the step's tile.
    INLINE void start_similarities(unsigned step, Fragment& similarities) const {
        const Size own_rows = describe_matrix(base + STAGE_COUNT * TILE_BYTES + warpgroup * PANEL_BYTES / 2);
        begin_products();
        UNROLLED(k, WIDTH / 16) {
            const int offset = (k / 4 * PANEL_BYTES + k % 4 * 32) >> 4;
            asm volatile("{ .reg .pred add; setp.ne.b32 add, %66, 0;" WGMMA "%64, %65, add, 1, 1, 0, 0; }"
                         : OPERANDS_64(similarities) : "l"(own_rows + offset), "l"(describe_tile(step) + offset), "r"(k));
        }
        commit_products();
    }

    // The last warp to finish with a stage refills it, so no warp waits for another.
    INLINE void release_tile(unsigned step) const {
        __syncwarp();
        if (threadIdx.x % 32 == 0 && atomicInc(&state.release_counts[get_stage(step)], WARP_COUNT - 1) == WARP_COUNT - 1 &&
            step + STAGE_COUNT < schedule.end_step)
            load_tile(get_stage(step), schedule.get_other_tile(step + STAGE_COUNT));
        __syncwarp();
    }
};

// The column within a tile of this thread's entry `index` of a fragment.
INLINE unsigned get_fragment_column(int index) { return index / 4 * 8 + threadIdx.x % 4 * 2 + index % 2; }

// Zeroes each row's similarity with itself, which is in the tile of step 0.
INLINE void clear_diagonal(const Schedule& schedule, Fragment& values) {
    UNROLLED(index, 64)
        if (schedule.get_row() % TILE_ROWS + index / 2 % 2 * 8 == get_fragment_column(index)) values[index] = 0.0f;
}

// Sums `values` with those of the lane that differs in bit COUNT. Each lane keeps COUNT of the sums.
template <int COUNT>
INLINE void fold_across_lanes(float (&values)[32]) {
    const bool is_upper = threadIdx.x & COUNT;
    UNROLLED(index, COUNT) {
        const float lower = values[index], upper = values[index + COUNT];
        values[index] = (is_upper ? upper : lower) + __shfl_xor_sync(~0u, is_upper ? lower : upper, COUNT);
    }
}

// The rows of `parts` add up to E's row sums: two rows for each step, then one for each split. E is
// symmetric, so steps end at half the tile count, and a tile's column sums serve its transpose.
template <int WIDTH>
INLINE void sum_exponentials(float* parts, const Bf16* tiles, unsigned row_count,
                             float inverse_temperature, unsigned first_step, unsigned end_step) {
    using Ring = TileRing<WIDTH, 2>;
    __shared__ typename Ring::State state;
    __shared__ float warp_sums[2][WARP_COUNT][TILE_ROWS];
    const Schedule schedule(row_count, first_step, end_step);
    const Ring ring(state, schedule, tiles, nullptr);
    const unsigned lane = threadIdx.x % 32, warp = threadIdx.x / 32, warpgroup = ring.warpgroup;
    const Size stride = schedule.tile_count * TILE_ROWS;
    const float scale = inverse_temperature * LOG2_E;
    float row_sums[2] = {}, shifts[2];
    // The exponentials of a padding row underflow to 0.
    UNROLLED(k, 2) shifts[k] = schedule.get_row() + 8 * k < row_count ? scale : 3e38f;
    if (warpgroup == 1) grant_turn(0);
    for (unsigned step = schedule.first_step; step < schedule.end_step; step++) {
        const unsigned first_column = schedule.get_other_tile(step) * TILE_ROWS;
        Fragment values;
        ring.wait_for_tile(step);
        wait_for_turn(warpgroup);
        ring.start_similarities(step, values);
        grant_turn(1 - warpgroup);
        wait_for_products<0>();
        pin_registers(values);
        ring.release_tile(step);
        UNROLLED(index, 64) values[index] = compute_exp2(values[index] * scale - shifts[index / 2 % 2]);
        if (step == 0) clear_diagonal(schedule, values);
        if (first_column + TILE_ROWS > row_count)
            UNROLLED(index, 64) if (get_fragment_column(index) >= row_count - first_column) values[index] = 0.0f;

        float column_sums[32];
        UNROLLED(j, 16) UNROLLED(k, 2) {
            row_sums[k] += values[4 * j + 2 * k] + values[4 * j + 2 * k + 1];
            column_sums[2 * j + k] = values[4 * j + k] + values[4 * j + 2 + k];
        }
        fold_across_lanes<16>(column_sums);
        fold_across_lanes<8>(column_sums);
        fold_across_lanes<4>(column_sums);
        UNROLLED(k, 4) warp_sums[step % 2][warp][(lane / 4 * 2 + k / 2) * 8 + lane % 4 * 2 + k % 2] = column_sums[k];
        asm volatile("bar.sync %0, 128;" : : "r"(1 + warpgroup) : "memory");
        float sum = 0.0f;
        UNROLLED(k, 4) sum += warp_sums[step % 2][4 * warpgroup + k][threadIdx.x % 128];
        // At these two steps the transposed tile is visited too.
        const bool is_counted = step == 0 || 2 * step == schedule.tile_count;
        const Size part = 2 * (step - first_step) + warpgroup;
        parts[part * stride + first_column + threadIdx.x % 128] = is_counted ? 0.0f : sum;
    }
    if (warpgroup == 0) wait_for_turn(0);
    UNROLLED(k, 2) {
        row_sums[k] += __shfl_xor_sync(~0u, row_sums[k], 1);
        row_sums[k] += __shfl_xor_sync(~0u, row_sums[k], 2);
        const Size part = 2 * (end_step - first_step) + schedule.split;
        if (lane % 4 == 0) parts[part * stride + schedule.get_row() + 8 * k] = row_sums[k];
    }
}

// `parts` has a `row_count` × `column_count` matrix for each split, and these add up to
// Σⱼ Eᵢⱼ (1/Dᵢ + 1/Dⱼ) zⱼ. `inverse_sums` is padded to whole tiles, with finite values: a padding
// column has a weight, which multiplies a row of zeros.
template <int WIDTH>
INLINE void sum_weighted_rows(float* parts, const Bf16* tiles, unsigned row_count, float inverse_temperature,
                              const float* inverse_sums, unsigned column_count) {
    using Ring = TileRing<WIDTH, 512 / WIDTH>;
    __shared__ typename Ring::State state;
    const Schedule schedule(row_count, 0, (row_count + TILE_ROWS - 1) / TILE_ROWS);
    const float own_inverses[2] = {inverse_sums[schedule.get_row()], inverse_sums[schedule.get_row() + 8]};
    const Ring ring(state, schedule, tiles, inverse_sums);
    const float scale = inverse_temperature * LOG2_E;
    Fragment sums[WIDTH / 128] = {}, values;
    unsigned weights[32];
    const auto weigh_similarities = [&](unsigned step) {
        pin_registers(values);
        UNROLLED(j, 16) {
            const auto other_inverses = load_vector<2>(state.inverse_sums[ring.get_stage(step)] + get_fragment_column(4 * j));
            UNROLLED(k, 4) values[4 * j + k] =
                compute_exp2(values[4 * j + k] * scale - scale) * (own_inverses[k / 2] + other_inverses[k % 2]);
        }
    };
    const auto round_weights = [&] {
        UNROLLED(j, 32) asm volatile("cvt.rn.bf16x2.f32 %0, %2, %1;" : "=r"(weights[j]) : "f"(values[2 * j]), "f"(values[2 * j + 1]));
    };
    const auto pin_sums = [&] { UNROLLED(half, WIDTH / 128) pin_registers(sums[half]); };
    // The step's tile is now read transposed: 16 of its rows, and two panels of columns.
    const auto start_sums = [&](unsigned step) {
        pin_sums();
        begin_products();
        UNROLLED(k, TILE_ROWS / 16) UNROLLED(half, WIDTH / 128) {
            const unsigned* a = weights + 4 * k;
            asm volatile(WGMMA "{%64,%65,%66,%67}, %68, 1, 1, 1, 1;" : OPERANDS_64(sums[half])
                         : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]),
                           "l"(ring.describe_tile(step) + ((2 * half * PANEL_BYTES + k * 2048) >> 4)));
        }
        commit_products();
    };

    unsigned step = schedule.first_step;
    ring.wait_for_tile(step);
    ring.start_similarities(step, values);
    wait_for_products<0>();
    weigh_similarities(step);
    if (step == 0) clear_diagonal(schedule, values);
    round_weights();
    if (ring.warpgroup == 1) grant_turn(0);
    // A turn is one step's sums and the next step's similarities.
    for (; step + 1 < schedule.end_step; step++) {
        wait_for_turn(ring.warpgroup);
        start_sums(step);
        ring.wait_for_tile(step + 1);
        ring.start_similarities(step + 1, values);
        grant_turn(1 - ring.warpgroup);
        wait_for_products<1>();
        pin_sums();
        ring.release_tile(step);
        wait_for_products<0>();
        weigh_similarities(step + 1);
        round_weights();
    }
    if (ring.warpgroup == 0) wait_for_turn(0);
    start_sums(step);
    wait_for_products<0>();
    pin_sums();
    UNROLLED(half, WIDTH / 128) UNROLLED(pair, 32) {
        const unsigned row = schedule.get_row() + pair % 2 * 8;
        const unsigned column = half * 128 + pair / 2 * 8 + threadIdx.x % 4 * 2;
        if (row < row_count && column < column_count)
            store_vector<2>(parts + ((Size)schedule.split * row_count + row) * column_count + column,
                            {{sums[half][2 * pair], sums[half][2 * pair + 1]}});
    }
}

#define SUM_EXPONENTIALS(width)                                                                      \
    (float* parts, const Bf16* tiles, unsigned row_count, float inverse_temperature,                 \
     unsigned first_step, unsigned end_step) {                                                       \
        sum_exponentials<width>(parts, tiles, row_count, inverse_temperature, first_step, end_step); \
    }
KERNEL sum_exponentials_128 SUM_EXPONENTIALS(128)
KERNEL sum_exponentials_256 SUM_EXPONENTIALS(256)

#define SUM_WEIGHTED_ROWS(width)                                                                            \
    (float* parts, const Bf16* tiles, unsigned row_count, float inverse_temperature,                        \
     const float* inverse_sums, unsigned column_count) {                                                    \
        sum_weighted_rows<width>(parts, tiles, row_count, inverse_temperature, inverse_sums, column_count); \
    }
KERNEL sum_weighted_rows_128 SUM_WEIGHTED_ROWS(128)
KERNEL sum_weighted_rows_256 SUM_WEIGHTED_ROWS(256)
