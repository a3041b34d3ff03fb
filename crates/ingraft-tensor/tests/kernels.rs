//! The kernels against reference implementations, at sizes that cross their block boundaries.

use ingraft_tensor::{Csr, Matrix, Precision, Seed, Tensor};

fn create_random(rows: usize, cols: usize) -> Matrix {
    Matrix::draw_uniform(rows, cols, 1.0, Seed::new(rows as u64).derive_step(cols))
}

fn compute_reference_product(a: &Matrix, b: &Matrix) -> Matrix {
    let entry = |i, j| (0..a.cols()).map(|k| f64::from(a[(i, k)] * b[(k, j)])).sum::<f64>() as f32;
    Matrix::from_fn(a.rows(), b.cols(), entry)
}

fn compute_reference_transpose(a: &Matrix) -> Matrix {
    Matrix::from_fn(a.cols(), a.rows(), |i, j| a[(j, i)])
}

#[track_caller]
fn assert_close(actual: &Matrix, expected: &Matrix, tolerance: f32) {
    assert_eq!(actual.shape(), expected.shape());
    let scale = expected.as_slice().iter().fold(0.0, |maximum, x| x.abs().max(maximum));
    for (actual, expected) in actual.as_slice().iter().zip(expected.as_slice()) {
        assert!((actual - expected).abs() <= tolerance * scale, "{actual} is not {expected}");
    }
}

#[test]
fn dense_products_and_their_gradients() {
    let shapes = [
        (1, 1, 1),
        (0, 3, 2),
        (3, 0, 2),
        (7, 33, 5),
        (33, 35, 37),
        (2001, 67, 65),
        (401, 531, 130),
        (1001, 125, 190),
        (61, 300, 64),
    ];
    for (precision, tolerance) in
        [(Precision::F32, 1e-5), (Precision::Bf16, 1e-2), (Precision::I16, 1e-3)]
    {
        for (m, k, n) in shapes {
            let [a, b] = [create_random(m, k), create_random(k, n)]
                .map(|x| Tensor::from(x).variable(precision));
            let (product, upstream) = (a.matmul(&b), create_random(m, n));
            assert_close(
                product.matrix(),
                &compute_reference_product(a.matrix(), b.matrix()),
                tolerance,
            );
            let gradients = product.backward_from(upstream.clone()).unwrap();
            assert_close(
                gradients.get(&a).unwrap(),
                &compute_reference_product(&upstream, &compute_reference_transpose(b.matrix())),
                tolerance,
            );
            assert_close(
                gradients.get(&b).unwrap(),
                &compute_reference_product(&compute_reference_transpose(a.matrix()), &upstream),
                tolerance,
            );
        }
    }
}

#[test]
fn sparse_products_at_every_width() {
    let dense = create_random(300, 300).map(|x| if x > 0.9 { x } else { 0.0 });
    let sparse = Csr::from_dense(&dense);
    assert_eq!(sparse.get_transpose().to_dense(), compute_reference_transpose(&dense));
    for width in [1, 7, 16, 17, 64, 128, 211, 512] {
        assert_eq!(
            Csr::from_rows(0, [[]]).multiply_dense(&create_random(0, width)),
            Matrix::zeros(1, width)
        );
        let rows = create_random(300, width);
        assert_close(
            &sparse.multiply_dense(&rows),
            &compute_reference_product(&dense, &rows),
            1e-5,
        );
        let gram = compute_reference_product(&rows, &compute_reference_transpose(&rows));
        let expected = Matrix::from_row(
            &sparse.iter_entries().map(|(i, j, _)| gram[(i, j)]).collect::<Vec<_>>(),
        );
        for dots in [sparse.dense_row_dots(&rows), sparse.sparse_row_dots(&Csr::from_dense(&rows))]
        {
            assert_close(&Matrix::from_row(&dots), &expected, 1e-5);
        }
    }
}

#[test]
fn sparse_product_in_column_panels_matches_reference() {
    let row = |i: usize| (0..25).map(move |k| ((i * 7 + k * k) % 4001, k as f32 - 9.0));
    let (sparse, dense) = (Csr::from_rows(4001, (0..3900).map(row)), create_random(4001, 149));
    let entry = |i, j| row(i).map(|(k, weight)| weight * dense[(k, j)]).sum();
    assert_close(&sparse.multiply_dense(&dense), &Matrix::from_fn(3900, 149, entry), 1e-5);
}

#[test]
fn transposes_and_sums() {
    for (rows, cols) in [(1, 1), (0, 4), (17, 9001), (9001, 17), (500, 500)] {
        let a = create_random(rows, cols);
        assert_eq!(a.to_transposed(), compute_reference_transpose(&a));
        assert_close(
            &a.row_sums(),
            &compute_reference_product(&a, &Matrix::from_value(cols, 1, 1.0)),
            1e-4,
        );
        assert_close(
            &a.column_sums(),
            &compute_reference_product(&Matrix::from_value(1, rows, 1.0), &a),
            1e-4,
        );
    }
}

#[test]
fn cca_equals_its_formula_where_only_a_triangle_is_computed() {
    let (nodes, width, gamma) = (1500, 70, 0.05);
    let mixed =
        create_random(2 * nodes, width).matmul(&create_random(width, width)).map(|x| x + 3.0);
    let both = Tensor::from(mixed).variable(Precision::F32);
    let [a, b] = [0, nodes].map(|first| {
        let rows = both.gather_rows(first..first + nodes);
        let centred = rows.clone() - &rows.mean_row();
        let variances =
            (centred.clone() * &centred).sum_columns().mul_scalar(1.0 / (nodes - 1) as f32);
        centred * &variances.rsqrt()
    });
    let penalty = |z: &Tensor| {
        let identity = Matrix::from_fn(width, width, |i, j| (i == j).into());
        let excess = z.transpose().matmul(z).mul_scalar(1.0 / nodes as f32) - &identity.into();
        excess.dot(&excess).mul_scalar(gamma)
    };
    let [reference, fused] = [
        penalty(&a) + &penalty(&b) - &a.dot(&b).mul_scalar(1.0 / nodes as f32),
        both.cca_loss(gamma),
    ];
    assert_close(fused.matrix(), reference.matrix(), 1e-4);
    assert_close(
        fused.backward().unwrap().get(&both).unwrap(),
        reference.backward().unwrap().get(&both).unwrap(),
        1e-4,
    );
}

#[test]
fn relaxed_top_k_follows_the_recurrence_on_keys() {
    let relaxed = Tensor::from(Matrix::from_row(&[2.0, 1.0, 0.0, -1.0])).relaxed_top_k(2).unwrap();
    assert_close(relaxed.matrix(), &Matrix::from_row(&[0.8648, 0.5625, 0.3537, 0.2189]), 1e-4);
}

/// Xie and Ermon's recurrence as they state it.
fn compute_reference_top_k(mut keys: Vec<f64>, count: usize) -> Vec<f64> {
    let mut y = vec![0.0; keys.len()];
    for _ in 0..count {
        let maximum = keys.iter().copied().fold(f64::MIN, f64::max);
        let total: f64 = keys.iter().map(|key| ((key - maximum) / 2.0).exp()).sum();
        for (key, y) in keys.iter_mut().zip(&mut y) {
            let p = ((*key - maximum) / 2.0).exp() / total;
            *y += p;
            *key += (1.0 - p).ln();
        }
    }
    y
}

#[test]
fn relaxed_top_k_of_many_keys_and_its_gradient_match_reference() {
    const KEYS: usize = 1500;
    let gumbel = |index| -(-Seed::new(0).draw_uniform(index).ln()).ln();
    let distributions: [&dyn Fn(usize) -> f32; 5] = [
        &gumbel,
        &|index| 8.0 * gumbel(index).min(3.0),
        &|index| if index % 3 == 0 { -1e9 } else { gumbel(index) },
        &|index| if index < 2 { 30.0 + index as f32 * 12.0 } else { gumbel(index) },
        &|_| 1.0,
    ];
    let upstream = create_random(1, KEYS);
    for (distribution, count) in
        distributions.iter().flat_map(|distribution| [(distribution, 3), (distribution, 400)])
    {
        let keys = Tensor::from(Matrix::from_fn(1, KEYS, |_, index| distribution(index)));
        let keys = keys.variable(Precision::F32);
        let relaxed = keys.relaxed_top_k(count).unwrap();
        let reference = |moved: usize, by: f64| {
            let key =
                |index| f64::from(distribution(index)) + if index == moved { by } else { 0.0 };
            compute_reference_top_k((0..KEYS).map(key).collect(), count)
        };
        for (&actual, expected) in relaxed.matrix().as_slice().iter().zip(reference(0, 0.0)) {
            let error = (f64::from(actual) - expected).abs();
            assert!(error < 2e-7 * expected + 1e-12, "{actual} is not {expected}");
        }

        let gradient =
            relaxed.dot(&upstream.clone().into()).backward().unwrap().take_gradient(&keys).unwrap();
        let loss = |y: Vec<f64>| -> f64 {
            y.iter().zip(upstream.as_slice()).map(|(y, &upstream)| y * f64::from(upstream)).sum()
        };
        for index in [0, 1, 700, 1499, keys.matrix().argmax_rows()[0]] {
            let expected = (loss(reference(index, 1e-3)) - loss(reference(index, -1e-3))) / 2e-3;
            let error = (f64::from(gradient[(0, index)]) - expected).abs();
            assert!(error < 1e-4 * expected.abs() + 1e-8, "key {index} is {error} from {expected}");
        }
    }
}

#[test]
fn results_are_bitwise_independent_of_thread_count() {
    let run = |threads| {
        let pool = rayon::ThreadPoolBuilder::new().num_threads(threads).build().unwrap();
        pool.install(|| {
            [Precision::F32, Precision::Bf16, Precision::I16].map(|precision| {
                let weight = Tensor::from(create_random(90, 64)).variable(precision);
                let z = Tensor::from(create_random(3000, 90))
                    .matmul(&weight)
                    .dropout(0.3, Seed::new(0));
                let loss = z.cca_loss(0.01) + &z.normalize_rows().info_nce(0.4);
                (loss.item(), loss.backward().unwrap().take_gradient(&weight).unwrap())
            })
        })
    };
    assert_eq!(run(1), run(2));
    assert_eq!(run(1), run(5));
}

#[test]
fn integer_products_keep_every_scale_and_report_non_finite_entries() {
    let multiply = |a: &Matrix, b: &Matrix| {
        Tensor::from(a.clone()).variable(Precision::I16).matmul(&b.clone().into()).into_matrix()
    };
    // Equal vectors give the largest integer sums.
    let ones = Matrix::from_value(600, 600, 1.0);
    assert_close(&multiply(&ones, &ones), &Matrix::from_value(600, 600, 600.0), 1e-3);

    let scales = Matrix::from_fn(40, 1, |row, _| 10f32.powf(row as f32 / 2.0 - 12.0));
    let (a, b) = (create_random(40, 70), create_random(70, 50));
    let scaled = multiply(&a.clone().zip(&scales, |x, scale| x * scale), &b);
    let expected = compute_reference_product(&a, &b);
    assert_close(&scaled.zip(&scales, |x, scale| x / scale), &expected, 1e-3);
    assert_eq!(multiply(&Matrix::zeros(40, 70), &b), Matrix::zeros(40, 50));

    for value in [f32::NAN, f32::INFINITY] {
        let (mut left, mut right) = (a.clone(), b.clone());
        (left[(3, 69)], right[(69, 49)]) = (value, value);
        assert!(!multiply(&left, &b).is_finite() && !multiply(&a, &right).is_finite());
    }
}
