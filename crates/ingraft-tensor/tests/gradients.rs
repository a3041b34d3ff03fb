//! Every operation's backward rule against central finite differences.

use std::sync::Arc;

use ingraft_tensor::{Adam, Csr, CustomOp, Device, Matrix, Precision, Seed, Tensor, TensorError};

/// Entries between 0.2 and 1.2 in size, away from zero, where some functions are not
/// differentiable.
fn create_sample(rows: usize, cols: usize, seed: usize) -> Matrix {
    Matrix::draw_uniform(rows, cols, 1.0, Seed::new(7).derive_step(seed))
        .map(|x| x + 0.2 * x.signum())
}

#[track_caller]
fn check_gradients(shapes: &[(usize, usize)], f: impl Fn(&[Tensor]) -> Tensor) {
    const STEP: f32 = 4e-3;
    let values: Vec<Matrix> =
        shapes.iter().enumerate().map(|(i, s)| create_sample(s.0, s.1, i)).collect();
    let variables: Vec<_> =
        values.iter().map(|v| Tensor::from(v.clone()).variable(Precision::F32)).collect();
    let output = f(&variables);
    let weights = create_sample(output.rows(), output.cols(), 99);
    let gradients = output.backward_from(weights.clone()).unwrap();
    for (input, variable) in variables.iter().enumerate() {
        let gradient = gradients.get(variable).expect("every input has a gradient");
        assert_eq!(gradient.shape(), variable.shape());
        assert!(gradient.as_slice().iter().any(|g| g.abs() > 0.01), "nothing to compare");
        for (cell, &exact) in gradient.as_slice().iter().enumerate() {
            let evaluate_at = |step: f32| {
                let mut values = values.clone();
                values[input].as_mut_slice()[cell] += step;
                let output = f(&values.into_iter().map(Tensor::from).collect::<Vec<_>>());
                let terms = output.matrix().as_slice().iter().zip(weights.as_slice());
                terms.map(|(&y, &w)| f64::from(y) * f64::from(w)).sum::<f64>()
            };
            let estimate =
                ((evaluate_at(STEP) - evaluate_at(-STEP)) / f64::from(2.0 * STEP)) as f32;
            assert!(
                (estimate - exact).abs() < 1e-3 + 3e-3 * exact.abs(),
                "input {input}, cell {cell}: {exact} against {estimate} by differences"
            );
        }
    }
}

/// Four receivers and five senders, with one receiver and one sender left out.
fn create_arcs() -> Arc<Csr> {
    let rows =
        [vec![(0, 0.5), (3, -1.0), (1, 2.0)], vec![], vec![(1, 1.5)], vec![(4, 1.0), (0, 0.3)]];
    Arc::new(Csr::from_rows(5, rows))
}

#[test]
fn arithmetic_with_every_broadcast() {
    for right in [(3, 4), (1, 4), (3, 1), (1, 1)] {
        check_gradients(&[(3, 4), right], |x| x[0].clone() + &x[1]);
        check_gradients(&[(3, 4), right], |x| x[0].clone() - &x[1]);
        check_gradients(&[(3, 4), right], |x| x[0].clone() * &x[1]);
    }
    check_gradients(&[(3, 4)], |x| x[0].clone().mul_scalar(-2.5).add_scalar(1.0));
}

#[test]
fn sum_gradients() {
    for sum in [Tensor::sum, Tensor::sum_rows, Tensor::sum_columns, Tensor::mean_row] {
        check_gradients(&[(3, 18)], |x| sum(&x[0]));
    }
    check_gradients(&[(3, 4), (3, 4)], |x| x[0].dot(&x[1]));
}

#[test]
fn activation_gradients() {
    let any = [Tensor::relu, Tensor::elu, Tensor::exp, Tensor::sigmoid, Tensor::recip];
    for f in any.into_iter().chain([Tensor::normalize_rows, Tensor::log_softmax]) {
        check_gradients(&[(3, 18)], |x| f(x[0].clone()));
    }
    for f in [Tensor::ln, Tensor::rsqrt] {
        check_gradients(&[(3, 4)], |x| f(x[0].clone().add_scalar(1.5)));
    }
    check_gradients(&[(3, 4)], |x| x[0].clone().clamp_min(0.1));
    check_gradients(&[(10, 3)], |x| x[0].clone().standardize_columns(2, 0.01).0);
    check_gradients(&[(3, 4), (1, 1)], |x| x[0].clone().prelu(&x[1]));
    check_gradients(&[(3, 4)], |x| x[0].clone().dropout(0.4, Seed::new(1)));
}

#[test]
fn product_gradients() {
    check_gradients(&[(3, 4), (4, 5)], |x| x[0].matmul(&x[1]));
    check_gradients(&[(5, 19)], |x| create_arcs().matmul(&x[0]));
}

#[test]
fn shape_operation_gradients() {
    check_gradients(&[(2, 3), (1, 3), (3, 3)], Tensor::stack_rows);
    check_gradients(&[(4, 3)], |x| x[0].gather_rows([2, 0, 2]));
    for rows in [0..2, 1..3, 2..4] {
        check_gradients(&[(4, 3)], |x| x[0].slice_rows(rows.clone()));
    }
    check_gradients(&[(2, 19)], |x| x[0].transpose());
    check_gradients(&[(2, 6)], |x| x[0].clone().reshape(4, 3));
}

#[test]
fn attention_gradients() {
    for present in [None, Some(Matrix::from_column(&[1.0, 0.0, 1.0, 1.0, 1.0, 1.0]))] {
        check_gradients(&[(5, 2), (4, 2)], |x| {
            create_arcs().edge_softmax(&x[0], &x[1], present.as_ref())
        });
    }
    check_gradients(&[(6, 2), (5, 6)], |x| create_arcs().aggregate_messages(&x[0], &x[1]));
}

#[test]
fn loss_gradients() {
    check_gradients(&[(4, 3)], |x| x[0].cross_entropy(&[2, 0, 1, 1]));
    check_gradients(&[(2, 3)], |x| {
        x[0].binary_cross_entropy(&create_sample(2, 3, 5).map(f32::abs))
    });
    check_gradients(&[(8, 3)], |x| x[0].clone().normalize_rows().info_nce(0.5));
    check_gradients(&[(10, 3)], |x| {
        x[0].clone().normalize_rows().info_nce_in_batches(0.5, &[&[3, 0, 4], &[2, 1]])
    });
    check_gradients(&[(12, 3)], |x| x[0].cca_loss(0.3));
}

#[test]
fn relaxed_top_k() {
    for count in [1, 2, 7] {
        check_gradients(&[(2, 11)], |x| x[0].clone().mul_scalar(3.0).relaxed_top_k(count).unwrap());
    }
}

#[test]
fn gradients_of_reused_tensor_and_checkpoint() {
    let f = |x: &[Tensor]| x[0].matmul(&x[1]).sigmoid() * &x[0];
    check_gradients(&[(3, 3), (3, 3)], f);
    check_gradients(&[(3, 3), (3, 3)], |x| Tensor::apply_checkpointed(x, f) + &x[1]);
}

#[test]
fn device_transfer_keeps_the_gradient() {
    check_gradients(&[(3, 4)], |x| x[0].to_device(Device::Cpu).unwrap().exp());
}

fn create_variable(rows: usize, cols: usize) -> Tensor {
    Tensor::from(create_sample(rows, cols, 0)).variable(Precision::F32)
}

#[test]
fn backward_rejects_a_non_scalar() {
    let result = create_variable(2, 3).backward();
    assert!(matches!(result, Err(TensorError::GradientShape { expected: (2, 3), actual: (1, 1) })));
}

#[test]
fn adam_updates_nothing_if_a_parameter_has_no_gradient() {
    let (mut used, mut unused) = (create_variable(2, 3), create_variable(1, 4));
    let gradients = (used.sum() + &unused.detach().sum()).backward().unwrap();
    let result = Adam::new(0.1).step([&mut used, &mut unused], &gradients);
    assert!(matches!(result, Err(TensorError::MissingGradient { shape: (1, 4) })));
    assert_eq!(used.matrix(), &create_sample(2, 3, 0));
}

/// Passes its first input through, and returns the gradients that its function gives.
struct MockOp(fn() -> Result<Vec<Option<Matrix>>, TensorError>);

impl CustomOp for MockOp {
    fn forward(&self, inputs: &[&Matrix]) -> Result<Matrix, TensorError> {
        Ok(inputs[0].clone())
    }

    fn backward(
        &self,
        _: &[&Matrix],
        _: Matrix,
        needs_gradient: &[bool],
    ) -> Result<Vec<Option<Matrix>>, TensorError> {
        assert_eq!(needs_gradient, [true, false]);
        self.0()
    }
}

#[test]
fn backward_validates_the_gradients_of_a_custom_op() {
    let variable = create_variable(2, 3);
    let run_backward = |op| {
        let output = Tensor::apply_custom_op(op, &[&variable, &variable.detach()]).unwrap();
        output.sum().backward().and_then(|mut gradients| gradients.take_gradient(&variable))
    };
    let valid = MockOp(|| Ok(vec![Some(Matrix::from_value(2, 3, 7.0)), None]));
    assert_eq!(run_backward(valid).unwrap(), Matrix::from_value(2, 3, 7.0));
    for (op, expected) in [
        (MockOp(|| Ok(vec![None, None])), "no gradient was computed"),
        (MockOp(|| Ok(vec![Some(Matrix::zeros(2, 3))])), "1 gradients for 2 inputs"),
        (MockOp(|| Ok(vec![Some(Matrix::zeros(1, 3)), None])), "has shape (1, 3)"),
        (MockOp(|| Err(TensorError::External("callback failed".into()))), "callback failed"),
    ] {
        let message = run_backward(op).unwrap_err().to_string();
        assert!(message.contains(expected), "{message}");
    }
}

#[test]
fn end_dot_gradients() {
    let arcs = Arc::new(Csr::stack_rows(&[&create_arcs(), &Csr::from_selection(5, [4])]));
    check_gradients(&[(5, 3)], |x| arcs.compute_end_dots(&x[0]));
}
