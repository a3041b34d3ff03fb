//! The two halves of graph attention. `arcs` has a row for each receiver and a column for each
//! sender.

use std::sync::Arc;

use crate::kernel::formula::Plus;
use crate::primitives::attention as kernel;
use crate::{Csr, Matrix, Tensor};

impl Csr {
    /// For each entry (i, j) and head h, the softmax over j of
    /// LeakyReLU₀.₂(`senders[j, h]` + `receivers[i, h]`). The entries' values are ignored, and
    /// those with a zero in the column `present` are masked. Each row must keep one.
    pub fn edge_softmax(
        self: &Arc<Self>,
        senders: &Tensor,
        receivers: &Tensor,
        present: Option<&Matrix>,
    ) -> Tensor {
        assert_eq!(
            (receivers.shape(), senders.rows()),
            ((self.rows(), senders.cols()), self.cols())
        );
        assert!(present.is_none_or(|present| present.shape() == (self.nnz(), 1)));
        let weights = Tensor::from(kernel::compute_edge_softmax(
            self,
            [senders.matrix(), receivers.matrix()],
            present,
        ));
        let (arcs, scores) = (self.clone(), [senders.detach(), receivers.detach()]);
        Tensor::record_op(
            weights.clone(),
            [senders.get_node_ref(), receivers.get_node_ref()],
            move |gradient, _| {
                let scores = scores.each_ref().map(Tensor::matrix);
                kernel::differentiate_edge_softmax(&arcs, scores, weights.matrix(), gradient)
                    .map(Some)
                    .into()
            },
        )
    }

    /// For each entry (i, j) of this square matrix, the inner product of rows i and j of `rows`.
    pub fn compute_end_dots(self: &Arc<Self>, rows: &Tensor) -> Tensor {
        assert_eq!((self.rows(), self.cols()), (rows.rows(), rows.rows()));
        let (arcs, values, precision) = (self.clone(), rows.detach(), rows.get_precision());
        let dots = kernel::compute_head_dots(self, 1, [rows.matrix(); 2]);
        Tensor::record_unary(dots, rows.get_node_ref(), move |gradient| {
            let at_senders = kernel::sum_at_senders(&arcs, &gradient, values.matrix(), precision);
            kernel::sum_messages(&arcs, &gradient, values.matrix(), precision)
                .combine_entries::<Plus>(&at_senders, 0.0)
        })
    }

    /// Sums the senders' `messages` at each receiver. Their columns are divided evenly among the
    /// heads, and `weights` has a row for each entry and a column for each head.
    pub fn aggregate_messages(self: &Arc<Self>, weights: &Tensor, messages: &Tensor) -> Tensor {
        assert_eq!((weights.rows(), messages.rows()), (self.nnz(), self.cols()));
        assert_eq!(
            messages.cols() % weights.cols(),
            0,
            "the head count must divide the column count"
        );
        let (inputs, precision) =
            ([weights.get_node_ref(), messages.get_node_ref()], messages.get_precision());
        let (arcs, weights, messages) = (self.clone(), weights.detach(), messages.detach());
        Tensor::record_op(
            kernel::sum_messages(self, weights.matrix(), messages.matrix(), precision),
            inputs,
            move |gradient, needs_gradient| {
                vec![
                    needs_gradient[0].then(|| {
                        kernel::compute_head_dots(
                            &arcs,
                            weights.cols(),
                            [&gradient, messages.matrix()],
                        )
                    }),
                    needs_gradient[1].then(|| {
                        kernel::sum_at_senders(&arcs, weights.matrix(), &gradient, precision)
                    }),
                ]
            },
        )
    }
}
