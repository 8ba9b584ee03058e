//! Loops and branches that run on the device.

use tremula_graph::{ElementType, Result, ScatterOp, Sequence, Tensor, ensure};

use super::Op;

/// What one turn of a loop gives, or what the whole loop does.
pub(crate) struct Iteration {
    /// What the next turn starts from.
    pub state: Vec<Tensor>,
    /// What the turns' results are stacked from, along a new first dimension.
    pub emitted: Vec<Tensor>,
}

impl Op<'_, '_> {
    /// Gathers what `build` records into a program of its own. If it fails, no step is kept.
    pub fn nested<T>(
        &mut self,
        build: impl FnOnce(&mut Self) -> Result<T>,
    ) -> Result<(Sequence, T)> {
        self.flush()?;
        let outer = std::mem::take(&mut self.importer.program);
        self.importer.enclosing.push(outer);
        let built = build(self);
        let flushed = self.flush();
        let outer = self.importer.enclosing.pop().unwrap_or_default();
        let inner = std::mem::replace(&mut self.importer.program, outer);
        Ok((inner, flushed.and(built)?))
    }

    /// Runs `turn`, given its number and the state, `count` times. With no count, it runs while the
    /// first tensor of the state is true, and emits nothing.
    pub fn recur(
        &mut self,
        count: Option<usize>,
        initial: &[Tensor],
        turn: impl FnOnce(&mut Self, &Tensor, &[Tensor]) -> Result<Iteration>,
    ) -> Result<Iteration> {
        let number = self.duplicate(&self.full(ElementType::I64, &[], 0)?)?;
        let state = initial
            .iter()
            .map(|tensor| self.duplicate(tensor))
            .collect::<Result<Vec<_>>>()?;
        let changing = || {
            state
                .iter()
                .chain([&number])
                .flat_map(Tensor::regions)
                .map(|region| region.variable)
        };
        self.importer.looping.extend(changing());
        self.importer.turns.push(number.clone());
        let built = self.nested(|op| {
            let Iteration {
                state: next,
                emitted,
            } = turn(op, &number, &state)?;
            let mut stacks = Vec::new();
            for tensor in emitted {
                let stack = op.graph.clone_n(&tensor, count.unwrap_or(0), "stack")?;
                op.graph.scatter(
                    &mut op.steps,
                    &stack,
                    &number,
                    &tensor,
                    0,
                    ScatterOp::Replace,
                )?;
                stacks.push(stack);
            }
            op.assign(&next, &state)?;
            op.graph
                .map_with_output(&mut op.steps, &number + 1, &number)?;
            Ok(stacks)
        });
        changing().for_each(|variable| _ = self.importer.looping.remove(&variable));
        self.importer.turns.pop();
        let (body, emitted) = built?;
        match count {
            Some(count) => self.graph.repeat(&mut self.steps, count as u64, &body)?,
            None => {
                self.graph
                    .repeat_while_true(&mut self.steps, &Sequence::new(), &state[0], &body)?
            }
        }
        Ok(Iteration { state, emitted })
    }

    /// Copies each source to its destination, having read them all first.
    pub fn assign(&mut self, sources: &[Tensor], destinations: &[Tensor]) -> Result<()> {
        ensure!(
            sources.len() == destinations.len(),
            "there are {} results for {} places",
            sources.len(),
            destinations.len()
        );
        let mut staged = Vec::new();
        for (source, destination) in sources.iter().zip(destinations) {
            let alike = source.shape() == destination.shape()
                && self.data_type(source) == self.data_type(destination);
            ensure!(alike, "{source} cannot take the place of {destination}");
            let is_overwritten = destinations.iter().any(|other| other.overlaps(source));
            staged.push(if is_overwritten {
                self.duplicate(source)?
            } else {
                source.clone()
            });
        }
        staged
            .iter()
            .zip(destinations)
            .try_for_each(|(source, destination)| {
                self.graph.copy(&mut self.steps, source, destination)
            })
    }
}
