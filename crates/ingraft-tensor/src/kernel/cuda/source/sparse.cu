// Kernels over a sparse matrix, which is `row_starts` and `columns` as in `Csr`.

INLINE float unpack_entry(const Vector<float, 1>& vector, int) { return vector[0]; }
INLINE float unpack_entry(const Vector<float, 4>& vector, int index) { return vector[index]; }
// Each word holds two bf16 entries.
INLINE float unpack_entry(const Vector<unsigned, 4>& vector, int index) {
    return __uint_as_float(index % 2 ? vector[index / 2] & 0xffff0000 : vector[index / 2] << 16);
}

// The product with `dense`, whose rows are vectors of WIDTH entries. `weights` has a value for each
// sparse entry and head, and the heads divide the columns evenly.
//
// A group of `lane_count` threads takes a panel of columns, and the groups among `row_thread_count`
// threads divide a row's entries. The rows in `hubs`, which have more than MAX_GROUP_ENTRIES entries,
// come first and get a whole block each.
template <int WIDTH, class Packed>
INLINE void multiply_sparse(const unsigned* row_starts, const unsigned* columns, const unsigned* hubs,
                            unsigned hub_count, const float* weights, unsigned head_count, const Packed* dense,
                            unsigned lane_count, unsigned row_thread_count, const Epilogue& output) {
    const unsigned vector_count = output.column_count / WIDTH, lane_bits = __popc(lane_count - 1);
    const unsigned panel_count = (vector_count + lane_count - 1) >> lane_bits;
    const unsigned task = blockIdx.x / panel_count, panel = blockIdx.x - task * panel_count;
    const unsigned vector = panel * lane_count + (threadIdx.x & (lane_count - 1));
    const bool is_hub = task < hub_count;
    const unsigned span = is_hub ? BLOCK_SIZE : row_thread_count, group = (threadIdx.x & (span - 1)) >> lane_bits;
    const Size row = is_hub ? hubs[task] : ((Size)(task - hub_count) * BLOCK_SIZE + threadIdx.x) >> __popc(span - 1);
    bool has_result = row < output.row_count && vector < vector_count;
    unsigned entry = has_result ? row_starts[row] : 0, end = has_result ? row_starts[row + 1] : 0;
    if (!is_hub && end - entry > MAX_GROUP_ENTRIES) has_result = false, end = 0;
    if (head_count > 1) weights += vector / (vector_count / head_count);

    // A batch's rows and the next batch's entries are all requested before the first is used, which
    // overlaps their latencies.
    float next_weights[BATCH_SIZE];
    unsigned next_columns[BATCH_SIZE];
    const auto load_next_entries = [&] {
        UNROLLED(b, BATCH_SIZE) {
            next_weights[b] = entry + b < end ? weights[(Size)(entry + b) * head_count] : 0.0f;
            next_columns[b] = entry + b < end ? columns[entry + b] : 0;
        }
    };
    Vector<float, WIDTH> sum = {};
    entry += group * BATCH_SIZE;
    for (load_next_entries(); entry < end;) {
        float batch_weights[BATCH_SIZE];
        Packed batch_rows[BATCH_SIZE] = {};
        UNROLLED(b, BATCH_SIZE) {
            batch_weights[b] = next_weights[b];
            // A dropped edge keeps its entry, with a weight of 0.
            if (batch_weights[b] != 0.0f) batch_rows[b] = dense[(Size)next_columns[b] * vector_count + vector];
        }
        entry += (span >> lane_bits) * BATCH_SIZE;
        load_next_entries();
        UNROLLED(b, BATCH_SIZE) UNROLLED(k, WIDTH) sum[k] += batch_weights[b] * unpack_entry(batch_rows[b], k);
    }
    sum_over_threads(sum, lane_count, span);
    if (has_result && group == 0) store_result(output, row, (Size)vector * WIDTH, sum);
}

#define SPARSE_PRODUCT(width, ...)                                                                  \
    (const unsigned* row_starts, const unsigned* columns, const unsigned* hubs, unsigned hub_count, \
     const float* weights, unsigned head_count, const __VA_ARGS__* dense, unsigned lane_count,      \
     unsigned row_thread_count, EPILOGUE) {                                                         \
        multiply_sparse<width>(row_starts, columns, hubs, hub_count, weights, head_count, dense,    \
                               lane_count, row_thread_count, output);                               \
    }
KERNEL multiply_sparse_1 SPARSE_PRODUCT(1, Vector<float, 1>)
KERNEL multiply_sparse_4 SPARSE_PRODUCT(4, Vector<float, 4>)
// `dense` is in bf16.
KERNEL multiply_sparse_8 SPARSE_PRODUCT(8, Vector<unsigned, 4>)

// A thread takes one receiver and head. Entries with a 0 in `mask` are left out, unless it is null.
KERNEL compute_edge_softmax(float* weights, const unsigned* row_starts, const unsigned* columns,
                            const float* senders, const float* receivers, const float* mask,
                            Size row_count, Size head_count, float negative_slope) {
    const Size index = get_thread_index(), row = index / head_count, head = index % head_count;
    if (row >= row_count) return;
    const Size first = row_starts[row], end = row_starts[row + 1];
    const auto compute_score = [&](Size entry) {
        const float score = senders[columns[entry] * head_count + head] + receivers[index];
        return mask && mask[entry] == 0.0f ? -3.4e38f : fmaxf(score, negative_slope * score);
    };
    float maximum = -3.4e38f, sum = 0.0f;
    for (Size entry = first; entry < end; entry++) maximum = fmaxf(maximum, compute_score(entry));
    for (Size entry = first; entry < end; entry++) sum += formula::exp(compute_score(entry) - maximum);
    for (Size entry = first; entry < end; entry++)
        weights[entry * head_count + head] = formula::exp(compute_score(entry) - maximum) / sum;
}

// For each sparse entry and head, the inner product of that head's `width` columns at its two ends.
KERNEL compute_head_dots(const unsigned* row_starts, const unsigned* columns, Size receiver_count,
                         const float* receivers, const float* senders, Size width, EPILOGUE) {
    LOCATE_RESULT(1);
    Size receiver = 0;
    for (Size end = receiver_count; end - receiver > 1;) {
        const Size middle = (receiver + end) / 2;
        if (row_starts[middle] <= row) receiver = middle; else end = middle;
    }
    const float* left = receivers + (receiver * output.column_count + column) * width;
    const float* right = senders + (columns[row] * output.column_count + column) * width;
    float sum = 0.0f;
    for (Size index = 0; index < width; index++) sum += left[index] * right[index];
    store_result(output, row, column, sum);
}
