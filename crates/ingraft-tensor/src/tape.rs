//! Reverse-mode differentiation.
//!
//! An operation on tensors records a backward rule only if a variable is among its ancestors, so
//! the code that trains a model also evaluates it, at no extra cost in time or memory.

use std::collections::BTreeMap;

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use crate::kernel::formula::Plus;
use crate::{Device, DeviceError, Matrix, Precision, TensorError};

/// Turns the gradient of an operation's result into the gradients of its inputs. It is told which
/// inputs need one.
type BackwardFn = dyn Fn(Matrix, &[bool]) -> Result<Vec<Option<Matrix>>, TensorError> + Send + Sync;

struct Node {
    /// Increases with each new node, so that ids are a topological order.
    id: u64,
    precision: Precision,
    inputs: Vec<Option<Arc<Node>>>,
    /// A variable has none.
    rule: Option<Box<BackwardFn>>,
}

impl Node {
    fn new(
        precision: Precision,
        inputs: Vec<Option<Arc<Node>>>,
        rule: Option<Box<BackwardFn>>,
    ) -> Arc<Self> {
        static CREATED: AtomicU64 = AtomicU64::new(0);
        Arc::new(Self { id: CREATED.fetch_add(1, Ordering::Relaxed), precision, inputs, rule })
    }
}

/// A shared matrix that can be differentiated with respect to the variables it was computed from.
///
/// Computing with its [`matrix`](Self::matrix) records no gradient. Operations that take `self` by
/// value reuse its memory if it is not shared.
#[derive(Clone)]
pub struct Tensor {
    value: Arc<Matrix>,
    node: Option<Arc<Node>>,
}

/// A tensor's node on the tape without its value, which is then free to be overwritten.
pub(crate) struct NodeRef(Option<Arc<Node>>);

impl Tensor {
    /// The same value as a new variable. Dense products that depend on it use `precision`.
    pub fn variable(&self, precision: Precision) -> Self {
        Self { value: self.value.clone(), node: Some(Node::new(precision, Vec::new(), None)) }
    }

    /// The same value as a constant.
    pub fn detach(&self) -> Self {
        Self { value: self.value.clone(), node: None }
    }

    /// The same value on `device`. Its gradient is copied back.
    pub fn to_device(&self, device: Device) -> Result<Self, DeviceError> {
        let source = self.device();
        if device == source {
            return Ok(self.clone());
        }
        Ok(Self::record_fallible(
            self.value.to_device(device)?,
            [self.get_node_ref()],
            move |gradient, _| Ok(vec![Some(gradient.to_device(source)?)]),
        ))
    }

    /// The number of rows.
    #[inline]
    pub fn rows(&self) -> usize {
        self.value.rows()
    }

    /// The number of columns.
    #[inline]
    pub fn cols(&self) -> usize {
        self.value.cols()
    }

    /// Rows and columns.
    #[inline]
    pub fn shape(&self) -> (usize, usize) {
        self.value.shape()
    }

    /// The device that holds the value.
    #[inline]
    pub fn device(&self) -> Device {
        self.value.device()
    }

    /// The only entry of a 1 × 1 tensor on the CPU.
    pub fn item(&self) -> f32 {
        self.value.item()
    }

    /// The value.
    #[inline]
    pub fn matrix(&self) -> &Matrix {
        &self.value
    }

    /// The value, copied only if it is shared.
    pub fn into_matrix(self) -> Matrix {
        Arc::unwrap_or_clone(self.value)
    }

    pub(crate) fn matrix_mut(&mut self) -> &mut Matrix {
        Arc::make_mut(&mut self.value)
    }

    /// Whether it descends from a variable, so that operations on it record their gradients.
    pub fn is_tracked(&self) -> bool {
        self.node.is_some()
    }

    /// Constants are always exact, so that evaluation never depends on how a model was trained.
    pub(crate) fn get_precision(&self) -> Precision {
        self.node.as_ref().map_or(Precision::F32, |node| node.precision)
    }

    pub(crate) fn get_node_ref(&self) -> NodeRef {
        NodeRef(self.node.clone())
    }

    /// The result of an operation on any number of inputs.
    pub(crate) fn record_op(
        value: impl Into<Self>,
        inputs: impl IntoIterator<Item = NodeRef>,
        rule: impl Fn(Matrix, &[bool]) -> Vec<Option<Matrix>> + Send + Sync + 'static,
    ) -> Self {
        Self::record_fallible(value, inputs, move |gradient, needs_gradient| {
            Ok(rule(gradient, needs_gradient))
        })
    }

    /// [`record_op`](Self::record_op), for a `rule` that can fail.
    pub(crate) fn record_fallible(
        value: impl Into<Self>,
        inputs: impl IntoIterator<Item = NodeRef>,
        rule: impl Fn(Matrix, &[bool]) -> Result<Vec<Option<Matrix>>, TensorError>
        + Send
        + Sync
        + 'static,
    ) -> Self {
        let inputs: Vec<_> = inputs.into_iter().map(|origin| origin.0).collect();
        let precision = inputs.iter().flatten().map(|node| node.precision).max();
        let node = precision.map(|precision| Node::new(precision, inputs, Some(Box::new(rule))));
        Self { value: value.into().value, node }
    }

    /// The result of an operation on one input.
    pub(crate) fn record_unary(
        value: impl Into<Self>,
        input: NodeRef,
        rule: impl Fn(Matrix) -> Matrix + Send + Sync + 'static,
    ) -> Self {
        Self::record_op(value, [input], move |gradient, _| vec![Some(rule(gradient))])
    }

    /// The gradients of this single number. The tape is freed during the pass.
    pub fn backward(self) -> Result<Gradients, TensorError> {
        self.backward_from(Matrix::from_value(1, 1, 1.0))
    }

    /// The gradients of a number whose gradient with respect to this tensor is `gradient`.
    pub fn backward_from(self, gradient: Matrix) -> Result<Gradients, TensorError> {
        check_gradient_shape(self.shape(), &gradient)?;
        let mut gradients = BTreeMap::new();
        let mut pending = BTreeMap::from_iter(self.node.map(|node| (node.id, (node, gradient))));
        drop(self.value);
        while let Some((id, (node, gradient))) = pending.pop_last() {
            let Some(rule) = &node.rule else {
                gradients.insert(id, gradient);
                continue;
            };
            let needs_gradient: Vec<bool> = node.inputs.iter().map(Option::is_some).collect();
            for pair in node.inputs.iter().zip(rule(gradient, &needs_gradient)?) {
                let (Some(input), Some(part)) = pair else { continue };
                let sum = match pending.remove(&input.id) {
                    Some((_, sum)) => sum.combine_entries::<Plus>(&part, 0.0),
                    None => part,
                };
                pending.insert(input.id, (input.clone(), sum));
            }
        }
        Ok(Gradients(gradients))
    }

    /// Computes `f(inputs)` without keeping anything for the backward pass, which runs `f` again.
    ///
    /// A sum of checkpoints needs the memory of one of them.
    pub fn apply_checkpointed(
        inputs: &[Self],
        f: impl Fn(&[Self]) -> Self + Send + Sync + 'static,
    ) -> Self {
        let precisions: Vec<_> =
            inputs.iter().map(|input| input.is_tracked().then(|| input.get_precision())).collect();
        let values: Vec<_> = inputs.iter().map(Self::detach).collect();
        let variables = move || -> Vec<Self> {
            let inputs = values.iter().zip(&precisions);
            inputs
                .map(|(value, tracked)| tracked.map_or(value.clone(), |p| value.variable(p)))
                .collect()
        };
        // Both passes go through variables so that they use the same precision.
        let value = f(&variables()).detach();
        Self::record_fallible(value, inputs.iter().map(Self::get_node_ref), move |gradient, _| {
            let variables = variables();
            let mut gradients = f(&variables).backward_from(gradient)?;
            // An input may be a constant, or unused by `f`.
            Ok(variables.iter().map(|variable| gradients.take_gradient(variable).ok()).collect())
        })
    }
}

impl From<Matrix> for Tensor {
    fn from(value: Matrix) -> Self {
        Self { value: Arc::new(value), node: None }
    }
}

/// Fails unless `gradient` has the `expected` shape.
pub(crate) fn check_gradient_shape(
    expected: (usize, usize),
    gradient: &Matrix,
) -> Result<(), TensorError> {
    let actual = gradient.shape();
    if actual == expected { Ok(()) } else { Err(TensorError::GradientShape { expected, actual }) }
}

impl std::fmt::Debug for Tensor {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.value.fmt(f)
    }
}

/// The gradient of one number with respect to each variable that it depends on.
pub struct Gradients(BTreeMap<u64, Matrix>);

impl Gradients {
    /// The gradient for `variable`. Fails if the number does not depend on it.
    pub fn get(&self, variable: &Tensor) -> Result<&Matrix, TensorError> {
        let gradient = variable.node.as_ref().and_then(|node| self.0.get(&node.id));
        gradient.ok_or(TensorError::MissingGradient { shape: variable.shape() })
    }

    /// Fails if a GPU could not compute one of them.
    pub fn check_device(&self) -> Result<(), DeviceError> {
        self.0.values().try_for_each(Matrix::check)
    }

    /// Like [`get`](Self::get), but moves the gradient out.
    pub fn take_gradient(&mut self, variable: &Tensor) -> Result<Matrix, TensorError> {
        let gradient = variable.node.as_ref().and_then(|node| self.0.remove(&node.id));
        gradient.ok_or(TensorError::MissingGradient { shape: variable.shape() })
    }
}

/// A model or a layer that has parameters.
pub trait Module: Clone {
    /// The weights that its output depends on, always in the same order.
    fn parameters_mut(&mut self) -> Vec<&mut Tensor>;

    /// The weights as shared handles, in the order of [`parameters_mut`](Self::parameters_mut).
    fn list_weights(&self) -> Vec<Tensor> {
        self.clone().parameters_mut().into_iter().map(|weight| weight.clone()).collect()
    }

    /// A copy with other weights.
    fn with_weights(&self, weights: &[Tensor]) -> Self {
        let mut copy = self.clone();
        copy.parameters_mut().into_iter().zip(weights).for_each(|(old, new)| *old = new.clone());
        copy
    }

    /// A copy whose weights are variables.
    fn to_trainable(&self, precision: Precision) -> Self {
        self.with_weights(&Vec::from_iter(
            self.list_weights().iter().map(|w| w.variable(precision)),
        ))
    }

    /// A copy whose weights are constants on `device`.
    fn to_device(&self, device: Device) -> Result<Self, DeviceError> {
        let moved = |weight: &Tensor| weight.detach().to_device(device);
        Ok(self
            .with_weights(&self.list_weights().iter().map(moved).collect::<Result<Vec<_>, _>>()?))
    }

    /// A copy whose weights are constants.
    fn to_frozen(&self) -> Self {
        self.with_weights(&Vec::from_iter(self.list_weights().iter().map(Tensor::detach)))
    }
}
