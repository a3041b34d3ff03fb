//! Every primitive on a device, against the CPU in `f32`.

use std::sync::Arc;

use crate::{Adam, Csr, Device, DeviceError, Matrix, Precision, Seed, Tensor, TensorError};

/// Enough steps of Adam for a GPU to capture one as a graph and replay it.
const STEP_COUNT: usize = 5;

/// How closely one group of operations and their gradients agreed.
#[derive(Clone, Debug, PartialEq)]
pub struct Parity {
    /// What was computed.
    pub name: &'static str,
    /// The largest difference, as a fraction of the largest value.
    pub error: f32,
    /// The most that rounding explains.
    pub tolerance: f32,
}

/// A name, the precision, the shapes of some variables, and a function of them.
type Case<'a> = (&'static str, Precision, Vec<(usize, usize)>, &'a dyn Fn(&[Tensor]) -> Tensor);

/// A matrix with empty rows and columns, and with one row that is a hub.
fn create_arcs(rows: usize) -> Arc<Csr> {
    let seed = Seed::new(1);
    let row = |i: usize| {
        let count = if i == 1 { rows + 70 } else { i % 5 };
        (0..count).map(move |k| ((i * i + 2 * k) % (rows + 1), seed.draw_uniform(i + k) - 0.5))
    };
    Arc::new(Csr::from_rows(rows + 3, (0..rows).map(row)))
}

fn run_adam(start: &Tensor, mut adam: Adam) -> Result<Tensor, TensorError> {
    let mut weight = start.variable(Precision::F32);
    for _ in 0..STEP_COUNT {
        let gradients = weight.clone().exp().dot(&weight.clone().sigmoid()).backward()?;
        adam.step([&mut weight], &gradients)?;
        drop(gradients);
        weight.device().submit()?;
    }
    Ok(weight.detach())
}

/// The value, and then the gradient of each variable that it depends on.
fn evaluate_case(
    (_, _, shapes, f): &Case,
    device: Device,
    precision: Precision,
) -> Result<Vec<Matrix>, TensorError> {
    let sample =
        |at: usize, (rows, cols)| Matrix::draw_uniform(rows, cols, 1.0, Seed::new(at as u64));
    let variable =
        |(at, &shape)| Ok(Tensor::from(sample(at, shape).to_device(device)?).variable(precision));
    let variables =
        shapes.iter().enumerate().map(variable).collect::<Result<Vec<_>, DeviceError>>()?;
    let output = f(&variables);
    let (value, upstream) = (output.matrix().clone(), sample(9, output.shape()).map(|x| x + 0.5));
    let mut gradients = output.backward_from(upstream)?;
    Ok([value]
        .into_iter()
        .chain(variables.iter().filter_map(|x| gradients.take_gradient(x).ok()))
        .collect())
}

fn compute_relative_error(found: &Matrix, expected: &Matrix) -> Result<f32, DeviceError> {
    let found = &found.copy_to_host()?;
    let is_finite = found.is_finite();
    let largest = |matrix: &Matrix| matrix.as_slice().iter().fold(0.0, |top, x| x.abs().max(top));
    let error = largest(&expected.clone().zip(found, |a, b| a - b)) / largest(expected);
    Ok(if is_finite { error } else { f32::INFINITY })
}

impl Parity {
    /// Whether rounding explains the difference.
    pub fn is_within_tolerance(&self) -> bool {
        self.error <= self.tolerance
    }

    /// Runs everything on `device`, with matrices of twice `nodes` rows and of 32 columns or more.
    /// The processor is compared with itself only where it rounds.
    pub fn measure_all(device: Device, nodes: usize) -> Result<Vec<Self>, TensorError> {
        use Precision::{Bf16, F32, I16};
        let (nodes, heads, width, seed) = (nodes.max(20), 3, 33, Seed::new(2));
        let (rows, arcs) = (2 * nodes, create_arcs(2 * nodes));
        let [tall, senders] = [(rows, width), (arcs.cols(), width)];
        let classes = Vec::from_iter((0..rows).map(|row| row * 7 % width));
        let order = Vec::from_iter((0..nodes).rev());
        let probabilities = Matrix::from_fn(arcs.nnz(), 1, |at, _| (at % 3) as f32 / 2.0);
        // The first arc into each node stays, as a loop would.
        let mut spared = probabilities.clone();
        (0..rows)
            .flat_map(|row| arcs.get_row_range(row).take(1))
            .for_each(|at| spared[(at, 0)] = 0.0);

        let product = |x: &[Tensor]| x[0].matmul(&x[1]);
        let info_nce = |x: &[Tensor]| x[0].clone().normalize_rows().info_nce(0.4);
        let cca = |x: &[Tensor]| x[0].cca_loss(0.1);
        let activations = |x: &[Tensor]| {
            let any = [Tensor::relu, Tensor::elu, Tensor::exp, Tensor::sigmoid];
            let positive = [Tensor::ln, Tensor::recip, Tensor::rsqrt];
            let parts = any.map(|f| f(x[0].clone())).into_iter();
            let parts = parts.chain(positive.map(|f| f(x[0].clone().add_scalar(2.0))));
            Tensor::stack_rows(&Vec::from_iter(parts.chain([x[0].clone().prelu(&x[1])])))
        };
        let optimizers = |x: &[Tensor]| {
            let pooled = Adam::new(0.1).with_one_second_moment();
            let all = [Adam::with_l2(0.1, 0.1), Adam::with_decoupled_decay(0.1, 0.1), pooled];
            // A failed step gives NaN, which no tolerance accepts.
            let failed = |_| x[0].detach().mul_scalar(f32::NAN);
            Tensor::stack_rows(&all.map(|adam| run_adam(&x[0], adam).unwrap_or_else(failed)))
        };
        let [probabilities, spared] = [probabilities, spared].map(Tensor::from);
        // Adding zeros takes a constant to the device of `x`.
        let draw = |probabilities: &Tensor, x: &Tensor| {
            (probabilities.clone() + &x.detach().sum().mul_scalar(0.0))
                .matrix()
                .draw_keep_mask(seed)
        };
        let attention = |x: &[Tensor]| {
            let attend =
                |mask| arcs.aggregate_messages(&arcs.edge_softmax(&x[0], &x[1], mask), &x[2]);
            attend(None) + &attend(Some(&draw(&spared, &x[0])))
        };
        let selection = |x: &[Tensor]| {
            let [first, second] = [0, 1].map(|index| x[index].matrix());
            let larger = first.clone().replace_where(&second.clone().mark_greater(first), second);
            Tensor::from(larger) + &first.count_correct(&classes).into()
        };
        let sums = |x: &[Tensor]| {
            x[0].clone() + &x[0].sum_rows() + &x[0].mean_row() + &x[0].sum().mul_scalar(0.01)
        };
        let sparse_product = |x: &[Tensor]| arcs.matmul(&x[0]);
        // Kernels load vectors where the column count allows it.
        let [aligned, aligned_senders] = [(rows, 48), (arcs.cols(), 48)];
        let [sender_scores, receiver_scores] = [(arcs.cols(), heads), (rows, heads)];
        let cases: &[Case] = &[
            ("arithmetic", F32, vec![tall, tall, (1, width), (rows, 1), (1, 1)], &|x| {
                x[1..].iter().fold(x[0].clone(), |sum, other| sum.clone() * other - other + &sum)
            }),
            ("activations", F32, vec![tall, (1, 1)], &activations),
            ("dropout", F32, vec![tall], &|x| x[0].clone().dropout(0.3, seed)),
            ("views", F32, vec![(1, 1)], &|x| draw(&probabilities, &x[0]).into()),
            ("selection", F32, vec![tall, tall], &selection),
            ("inner product", F32, vec![tall, tall], &|x| {
                let [first, second] = [0, 1].map(|index| x[index].matrix());
                let ratio = first.inner_product(second).divide_by(&second.inner_product(second));
                first.clone().plus_product(second, &ratio).into()
            }),
            ("sums", F32, vec![tall], &sums),
            ("aligned sums", F32, vec![aligned], &|x| sums(&[x[0].clone().dropout(0.3, seed)])),
            ("moving rows", F32, vec![tall, (2, width)], &|x| {
                Tensor::stack_rows(x)
                    .gather_rows((0..rows + 2).rev())
                    .transpose()
                    .reshape(rows + 2, width)
            }),
            ("transfers", F32, vec![tall], &|x| {
                let on_host = x[0].to_device(Device::Cpu).map(Tensor::exp);
                let on_device = on_host.and_then(|y| y.to_device(x[0].device()));
                on_device.unwrap_or_else(|_| x[0].detach().mul_scalar(f32::NAN)) * &x[0]
            }),
            ("unit rows", F32, vec![tall], &|x| x[0].clone().normalize_rows()),
            ("softmax", F32, vec![tall], &|x| x[0].clone().log_softmax()),
            ("cross-entropy", F32, vec![tall], &|x| x[0].cross_entropy(&classes)),
            ("dense product", F32, vec![tall, (width, 37)], &product),
            ("dense product in bf16", Bf16, vec![tall, (width, 37)], &product),
            ("dense product in i16", I16, vec![tall, (width, 37)], &product),
            ("sparse product", F32, vec![senders], &sparse_product),
            ("aligned sparse product", F32, vec![aligned_senders], &sparse_product),
            ("sparse product in bf16", Bf16, vec![aligned_senders], &sparse_product),
            ("attention", F32, vec![sender_scores, receiver_scores, senders], &attention),
            (
                "attention in bf16",
                Bf16,
                vec![sender_scores, receiver_scores, aligned_senders],
                &attention,
            ),
            ("InfoNCE", F32, vec![tall], &info_nce),
            ("InfoNCE in bf16", Bf16, vec![tall], &info_nce),
            ("InfoNCE in i16", I16, vec![tall], &info_nce),
            ("fused InfoNCE", Bf16, vec![aligned], &info_nce),
            ("wide fused InfoNCE", Bf16, vec![(rows, 200)], &info_nce),
            ("InfoNCE in batches", F32, vec![tall], &|x| {
                let batches = Vec::from_iter(order.chunks(nodes / 2 - 1));
                x[0].clone().normalize_rows().info_nce_in_batches(0.4, &batches)
            }),
            ("CCA", F32, vec![tall], &cca),
            ("CCA in bf16", Bf16, vec![tall], &cca),
            ("CCA in i16", I16, vec![tall], &cca),
            ("Adam", F32, vec![tall], &optimizers),
            ("aligned Adam", F32, vec![aligned], &optimizers),
        ];

        let compare = |case @ &(name, precision, ..): &Case| {
            let (found, expected) =
                (evaluate_case(case, device, precision)?, evaluate_case(case, Device::Cpu, F32)?);
            let mut errors = found.iter().zip(&expected).map(|(a, b)| compute_relative_error(a, b));
            let error = errors.try_fold(0.0, |worst: f32, error| error.map(|e| e.max(worst)))?;
            Ok(Self { name, error, tolerance: if precision == F32 { 2e-4 } else { 2e-2 } })
        };
        let differs = |case: &&Case| (device, case.1) != (Device::Cpu, F32);
        cases
            .iter()
            .filter(differs)
            .filter(|case| device.supports_precision(case.1))
            .map(compare)
            .collect()
    }
}
