//! Einstein summation, as a chain of matrix products from left to right.

use tremula_graph::options::MatMulOptions;
use tremula_graph::{Error, Expr, Graph, ReduceOp, Result, Sequence, Tensor, ensure};

use crate::batched_matmul;

/// Where the steps go.
struct Recorder<'a> {
    graph: &'a Graph,
    sequence: &'a mut Sequence,
    options: &'a MatMulOptions,
}

/// A letter's code, or for a dimension under the ellipsis its distance from the last of them.
type Label = usize;

/// A tensor with a label for each dimension.
struct Term {
    tensor: Tensor,
    labels: Vec<Label>,
}

fn labels(text: &str, ellipsis_rank: usize) -> Result<Vec<Label>> {
    let (before, after, hidden) = text
        .split_once("...")
        .map_or((text, "", 0), |(before, after)| {
            (before, after, ellipsis_rank)
        });
    ensure!(
        before
            .chars()
            .chain(after.chars())
            .all(|c| c.is_ascii_alphabetic()),
        "{text:?} is not letters and at most one ellipsis"
    );
    Ok(before
        .bytes()
        .map(Label::from)
        .chain((0..hidden).rev())
        .chain(after.bytes().map(Label::from))
        .collect())
}

impl Term {
    fn dims(&self, labels: &[Label]) -> Vec<usize> {
        labels
            .iter()
            .filter_map(|label| self.labels.iter().position(|own| own == label))
            .collect()
    }

    fn sizes(&self, labels: &[Label]) -> Vec<usize> {
        self.dims(labels)
            .into_iter()
            .map(|dim| self.tensor.shape()[dim])
            .collect()
    }

    /// Takes the diagonal of each pair of dimensions that share a label.
    fn without_repeats(mut self) -> Result<Self> {
        while let Some((first, second)) = (0..self.labels.len())
            .map(|dim| (self.dims(&self.labels[dim..=dim])[0], dim))
            .find(|(a, b)| a != b)
        {
            let size = self.tensor.shape()[first];
            ensure!(
                size == self.tensor.shape()[second],
                "a label repeats over different sizes of {}",
                self.tensor
            );
            self.tensor = self
                .tensor
                .dim_roll(second, first + 1)?
                .flatten_dims(first..first + 2)?
                .sub_sample(size + 1, first)?;
            self.labels.remove(second);
        }
        Ok(self)
    }

    /// Sums over the labels that are not `wanted`.
    fn keeping(self, to: &mut Recorder, wanted: impl Fn(&Label) -> bool) -> Result<Self> {
        let (labels, summed): (Vec<_>, Vec<_>) =
            self.labels.iter().partition(|label| wanted(label));
        let tensor = if summed.is_empty() {
            self.tensor
        } else {
            to.graph.reduce(
                to.sequence,
                &self.tensor,
                &self.dims(&summed),
                ReduceOp::Add,
            )?
        };
        Ok(Self { tensor, labels })
    }

    /// The dimensions of `batch`, then one for all of `rows` and one for all of `columns`.
    fn matrices(&self, batch: &[Label], rows: &[Label], columns: &[Label]) -> Result<Tensor> {
        let matrix = [rows, columns].map(|labels| self.sizes(labels).iter().product());
        self.tensor
            .dim_shuffle(&self.dims(&[batch, rows, columns].concat()))?
            .reshape_partial(batch.len().., &matrix)
    }

    /// Stretches each dimension of size 1 to its label's size in `other`.
    fn stretched_to(&mut self, other: &Term) -> Result<()> {
        let size = |(&label, &size): (&Label, &usize)| {
            other
                .sizes(&[label])
                .pop()
                .filter(|_| size == 1)
                .unwrap_or(size)
        };
        self.tensor = self.tensor.broadcast_to(
            &self
                .labels
                .iter()
                .zip(self.tensor.shape())
                .map(size)
                .collect::<Vec<_>>(),
        )?;
        Ok(())
    }

    fn times(self, to: &mut Recorder, other: Term, later: &[Label]) -> Result<Self> {
        let mut a = self.keeping(to, |label| {
            later.contains(label) || other.labels.contains(label)
        })?;
        let mut b = other.keeping(to, |label| {
            later.contains(label) || a.labels.contains(label)
        })?;
        a.stretched_to(&b)?;
        b.stretched_to(&a)?;
        let (shared, rows): (Vec<_>, Vec<_>) =
            a.labels.iter().partition(|label| b.labels.contains(label));
        ensure!(
            a.sizes(&shared) == b.sizes(&shared),
            "a label has different sizes in {} and {}",
            a.tensor,
            b.tensor
        );
        let columns: Vec<_> = b
            .labels
            .iter()
            .copied()
            .filter(|label| !shared.contains(label))
            .collect();
        let (batch, inner): (Vec<_>, Vec<_>) =
            shared.iter().partition(|label| later.contains(label));
        let (left, right) = (
            a.matrices(&batch, &rows, &inner)?,
            b.matrices(&batch, &inner, &columns)?,
        );
        let product = if inner.is_empty() {
            to.graph.map(to.sequence, Expr::from(left) * right)?
        } else {
            batched_matmul(to.graph, to.sequence, &left, &right, to.options)?
        };
        let tensor = product
            .reshape_partial(batch.len().., &[a.sizes(&rows), b.sizes(&columns)].concat())?;
        Ok(Self {
            tensor,
            labels: [batch, rows, columns].concat(),
        })
    }
}

/// The sum of products that an equation such as `bij,bjk->bik` describes, by NumPy's rules.
///
/// With one operand and nothing to sum, the result is a view of it.
pub fn einsum(
    graph: &Graph,
    sequence: &mut Sequence,
    equation: &str,
    inputs: &[Tensor],
    options: &MatMulOptions,
) -> Result<Tensor> {
    let (to, equation) = (
        &mut Recorder {
            graph,
            sequence,
            options,
        },
        equation.replace(' ', ""),
    );
    let (left, right) = equation
        .split_once("->")
        .map_or((&*equation, None), |(left, right)| (left, Some(right)));

    ensure!(
        left.split(',').count() == inputs.len(),
        "{equation:?} does not have {} operands",
        inputs.len()
    );
    let (mut terms, mut ellipsis_rank) = (Vec::new(), 0);
    for (text, tensor) in left.split(',').zip(inputs.iter().cloned()) {
        let hidden = tensor.rank().saturating_sub(text.replace("...", "").len());
        let labels = labels(text, hidden)?;
        ensure!(
            labels.len() == tensor.rank(),
            "{text:?} does not label {tensor}"
        );
        ellipsis_rank = ellipsis_rank.max(hidden);
        terms.push(Term { tensor, labels });
    }
    let unrepeated = || ('A'..='z').filter(|&letter| left.matches(letter).count() == 1);
    let output = labels(
        &right.map_or_else(
            || "...".chars().chain(unrepeated()).collect(),
            str::to_owned,
        ),
        ellipsis_rank,
    )?;

    let mut result = terms.remove(0).without_repeats()?;
    while !terms.is_empty() {
        let next = terms.remove(0).without_repeats()?;
        let later: Vec<_> = terms
            .iter()
            .flat_map(|term| &term.labels)
            .chain(&output)
            .copied()
            .collect();
        result = result.times(to, next, &later)?;
    }
    let result = result.keeping(to, |label| output.contains(label))?;
    let ordered = result
        .tensor
        .dim_shuffle(&result.dims(&output))
        .ok()
        .filter(|tensor| tensor.rank() == output.len());
    ordered.ok_or_else(|| {
        Error::invalid(format_args!(
            "the output of {equation:?} has a label twice, or one that no operand has"
        ))
    })
}
