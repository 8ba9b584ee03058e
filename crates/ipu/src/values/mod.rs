//! Rewrites programs so that they compute through their plans.

mod blocks;
mod convolve;

use std::slice;
use std::sync::Arc;

use tremula_graph::ir::{Definition, If, Op, Step, Switch, While};
use tremula_graph::{ElementType, Function, Graph, HostRead, Result, Sequence, Tensor};

use crate::Chip;
use crate::plan::Schedule;

/// Programs that compute what the chip would, for another device to run. The original graph's
/// handles and streams work on them.
#[derive(Debug)]
pub struct Lowered {
    /// The original graph, with variables for the partial sums added.
    pub graph: Graph,
    /// The programs, by their original index.
    pub programs: Vec<Sequence>,
    /// How often each body of a `While`, an `If` or a `Switch` has been entered, and how many such
    /// bodies there are; `None` if there are none.
    pub counters: Option<(HostRead<u64>, usize)>,
}

pub(crate) fn lower(
    chip: &Chip,
    definition: &Arc<Definition>,
    programs: &[Sequence],
    schedules: &[Arc<Schedule>],
) -> Result<Lowered> {
    let mut lowering = Lowering {
        chip,
        graph: Graph::from_definition(definition.clone()),
        schedules: schedules.iter(),
        counters: Vec::new(),
    };
    let programs = programs
        .iter()
        .map(|program| lowering.append(Sequence::new(), program))
        .collect::<Result<_>>()?;
    let Lowering {
        graph, counters, ..
    } = lowering;
    let counters = match counters.is_empty() {
        true => None,
        false => Some((
            graph.host_read(&Tensor::concat(&counters, 0)?, "entries")?,
            counters.len(),
        )),
    };
    Ok(Lowered {
        graph,
        programs,
        counters,
    })
}

/// Walks the programs in the order in which they were laid on tiles.
struct Lowering<'a> {
    chip: &'a Chip,
    graph: Graph,
    schedules: slice::Iter<'a, Arc<Schedule>>,
    counters: Vec<Tensor>,
}

impl Lowering<'_> {
    fn append(&mut self, mut lowered: Sequence, sequence: &Sequence) -> Result<Sequence> {
        for step in sequence.steps() {
            let op = match &step.op {
                Op::Convolve { convolutions, .. } => {
                    let schedule = self
                        .schedules
                        .next()
                        .expect("each convolution step has been planned");
                    convolve::lower(
                        self.chip,
                        &self.graph.named(&step.name),
                        &mut lowered,
                        convolutions,
                        schedule,
                    )?;
                    continue;
                }
                Op::Repeat { count, body } => Op::Repeat {
                    count: *count,
                    body: self.append(Sequence::new(), body)?,
                },
                Op::Call(function) => Op::Call(Function::new(
                    &self.append(Sequence::new(), function.body())?,
                )),
                Op::While(looped) => Op::While(While {
                    condition: self.counted(&looped.condition)?,
                    body: self.counted(&looped.body)?,
                    ..looped.clone()
                }),
                Op::If(choice) => Op::If(If {
                    then: self.counted(&choice.then)?,
                    otherwise: self.counted(&choice.otherwise)?,
                    ..choice.clone()
                }),
                Op::Switch(switch) => {
                    let cases = switch
                        .cases
                        .iter()
                        .map(|(value, body)| Ok((*value, self.counted(body)?)));
                    let cases = cases.collect::<Result<_>>()?;
                    Op::Switch(Switch {
                        control: switch.control.clone(),
                        cases,
                        default: self.counted(&switch.default)?,
                    })
                }
                op => op.clone(),
            };
            lowered.push(Step {
                op,
                name: step.name.clone(),
                tiles: step.tiles.clone(),
            })?;
        }
        Ok(lowered)
    }

    /// A body that begins by counting its entry.
    fn counted(&mut self, body: &Sequence) -> Result<Sequence> {
        let (counter, mut lowered) = (
            self.graph.variable(ElementType::U64, &[1], "entries")?,
            Sequence::new(),
        );
        self.graph
            .map_with_output(&mut lowered, &counter + 1, &counter)?;
        self.counters.push(counter);
        self.append(lowered, body)
    }
}
