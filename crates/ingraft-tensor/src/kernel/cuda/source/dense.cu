// Kernels over dense matrices. A name that ends in a number takes that many columns in each thread,
// and needs a column count that is a multiple of it.

// A null `input` stands for zeros.
template <int WIDTH>
INLINE void copy_entries(const float* input, const Epilogue& output) {
    LOCATE_RESULT(WIDTH);
    Vector<float, WIDTH> values = {};
    if (input) values = load_vector<WIDTH>(input + get_thread_index() * WIDTH);
    store_result(output, row, column, values);
}
KERNEL copy_1(const float* input, EPILOGUE) { copy_entries<1>(input, output); }
KERNEL copy_4(const float* input, EPILOGUE) { copy_entries<4>(input, output); }

// Rounds `input` to rows of `stride` entries, which end in zeros.
KERNEL round_and_pad(Bf16* output, const float* input, Size row_count, Size column_count, Size stride) {
    const Size row = get_thread_index() / (stride / 8), column = get_thread_index() % (stride / 8) * 8;
    if (row >= row_count) return;
    Vector<Bf16, 8> rounded = {};
    UNROLLED(k, 8) if (column + k < column_count) rounded[k] = round_to_bf16(input[row * column_count + column + k]);
    store_vector(output + row * stride + column, rounded);
}

KERNEL transpose(const float* input, EPILOGUE) {
    LOCATE_RESULT(1);
    store_result(output, row, column, input[column * output.row_count + row]);
}

KERNEL encode_one_hot(const Size* classes, EPILOGUE) {
    LOCATE_RESULT(1);
    store_result(output, row, column, classes[row] == column ? 1.0f : 0.0f);
}

// 1 for each row whose first largest score is in the column of its class.
KERNEL match_argmax(const float* scores, Size class_count, const Size* classes, EPILOGUE) {
    LOCATE_RESULT(1);
    const float* row_scores = scores + row * class_count;
    Size best = 0;
    for (Size index = 1; index < class_count; index++)
        if (row_scores[index] > row_scores[best]) best = index;
    store_result(output, row, 0, best == classes[row] ? 1.0f : 0.0f);
}

// Each row's largest entry, and the logarithm of the sum of exponentials after subtracting it.
KERNEL find_softmax_shifts(float* maxima, float* log_sums, const float* input, Size row_count,
                           Size column_count) {
    const Size row = get_thread_index();
    if (row >= row_count) return;
    const float* values = input + row * column_count;
    float maximum = -3.4e38f, sum = 0.0f;
    for (Size index = 0; index < column_count; index++) maximum = fmaxf(maximum, values[index]);
    for (Size index = 0; index < column_count; index++) sum += formula::exp(values[index] - maximum);
    maxima[row] = maximum;
    log_sums[row] = logf(sum);
}

// The terms of a sum: the entries of `input`, each times that of `factors` unless that is null. A
// factor above `max_factor` is replaced by it.
#define TERMS const float *input, const float *factors, float max_factor

template <int WIDTH>
INLINE void add_terms(Vector<float, WIDTH>& sum, TERMS, Size index) {
    const Vector<float, WIDTH> values = load_vector<WIDTH>(input + index);
    Vector<float, WIDTH> weights;
    UNROLLED(k, WIDTH) weights[k] = 1.0f;
    if (factors) weights = load_vector<WIDTH>(factors + index);
    UNROLLED(k, WIDTH) sum[k] += values[k] * (weights[k] > max_factor ? max_factor : weights[k]);
}

// `lane_count` threads share a row.
KERNEL sum_rows(TERMS, Size column_count, unsigned lane_count, EPILOGUE) {
    const Size row = get_thread_index() / lane_count, lane = threadIdx.x % lane_count;
    Vector<float, 1> sum = {};
    if (row < output.row_count) {
#pragma unroll 8
        for (Size column = lane; column < column_count; column += lane_count)
            add_terms(sum, input, factors, max_factor, row * column_count + column);
    }
    sum_over_threads(sum, 1, lane_count);
    if (row < output.row_count && lane == 0) store_result(output, row, 0, sum);
}

// Each row of the output sums `height` rows. A block takes `lane_count` vectors of columns.
template <int WIDTH>
INLINE void sum_columns(TERMS, Size row_count, Size height, unsigned lane_count, const Epilogue& output) {
    const Size part = blockIdx.x % (unsigned)output.row_count;
    const Size panel = blockIdx.x / (unsigned)output.row_count;
    const Size column = (panel * lane_count + threadIdx.x % lane_count) * WIDTH;
    const Size end = (part + 1) * height < row_count ? (part + 1) * height : row_count;
    Vector<float, WIDTH> sum = {};
    if (column < output.column_count) {
#pragma unroll 8
        for (Size row = part * height + threadIdx.x / lane_count; row < end; row += BLOCK_SIZE / lane_count)
            add_terms(sum, input, factors, max_factor, row * output.column_count + column);
    }
    sum_over_threads(sum, lane_count, BLOCK_SIZE);
    if (column < output.column_count && threadIdx.x < lane_count) store_result(output, part, column, sum);
}
KERNEL sum_columns_1(TERMS, Size row_count, Size height, unsigned lane_count, EPILOGUE) {
    sum_columns<1>(input, factors, max_factor, row_count, height, lane_count, output);
}
KERNEL sum_columns_4(TERMS, Size row_count, Size height, unsigned lane_count, EPILOGUE) {
    sum_columns<4>(input, factors, max_factor, row_count, height, lane_count, output);
}

// The order is that of `Cuda::update_adam`.
struct AdamStep {
    float size, spread, l2, shrink, first_rate, second_rate, epsilon;
};

// Unless it is null, `mean_square` feeds every second moment.
template <int WIDTH>
INLINE void update_adam(float* weights, float* first, float* second, const float* gradient,
                        const float* mean_square, const AdamStep step, Size count) {
    const Size index = get_thread_index() * WIDTH;
    if (index >= count) return;
    Vector<float, WIDTH> w = load_vector<WIDTH>(weights + index), g = load_vector<WIDTH>(gradient + index);
    Vector<float, WIDTH> m = load_vector<WIDTH>(first + index), v = load_vector<WIDTH>(second + index);
    UNROLLED(k, WIDTH) {
        g[k] += step.l2 * w[k];
        m[k] += step.first_rate * (g[k] - m[k]);
        v[k] += step.second_rate * ((mean_square ? *mean_square : g[k] * g[k]) - v[k]);
        w[k] = w[k] * step.shrink - step.size * m[k] / (sqrtf(v[k]) * step.spread + step.epsilon);
    }
    store_vector(weights + index, w);
    store_vector(first + index, m);
    store_vector(second + index, v);
}
KERNEL update_adam_1(float* weights, float* first, float* second, const float* gradient,
                     const float* mean_square, const AdamStep* step, Size count) {
    update_adam<1>(weights, first, second, gradient, mean_square, *step, count);
}
KERNEL update_adam_4(float* weights, float* first, float* second, const float* gradient,
                     const float* mean_square, const AdamStep* step, Size count) {
    update_adam<4>(weights, first, second, gradient, mean_square, *step, count);
}

// InfoNCE's E from the similarities of the rows from `first_row` on. Unless `inverse_sums` is null,
// each entry is multiplied by its row's plus its column's.
KERNEL weigh_similarities(const float* similarities, const float* inverse_sums, Size first_row,
                          float inverse_temperature, EPILOGUE) {
    LOCATE_RESULT(1);
    const float factor = inverse_sums ? inverse_sums[first_row + row] + inverse_sums[column] : 1.0f;
    const float weight = formula::exp((similarities[get_thread_index()] - 1.0f) * inverse_temperature);
    store_result(output, row, column, first_row + row == column ? 0.0f : weight * factor);
}
