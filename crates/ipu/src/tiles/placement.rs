//! The layout of every variable: the user's, a plan's, that of its source, or an even spread.

use std::ops::Range;
use std::rc::Rc;
use std::sync::Arc;

use rustc_hash::FxHashMap;
use tremula_graph::conv::{ConvOperand, ConvRole};
use tremula_graph::ir::{Definition, Region, Role, Variable, VariableId, linear_intervals};
use tremula_graph::{Result, Tensor, ensure};

use super::layout::{Layout, Shares, Spread, distinct_elements, same_places};
use crate::Chip;
use crate::plan::{Request, Schedule};

/// An even spread gives a tile at least this much, so that small tensors need few vertices.
const LEAST_TILE_BYTES: usize = 128;

/// One tensor of one planned convolution.
#[derive(Clone)]
pub(super) struct Slot {
    pub schedule: Arc<Schedule>,
    pub pool: Range<usize>,
    pub index: usize,
    /// 0 for the input, 1 for the weights, 2 for the output.
    pub operand: usize,
}

impl Slot {
    fn key(&self) -> [usize; 4] {
        [
            Arc::as_ptr(&self.schedule).addr(),
            self.pool.start,
            self.index,
            self.operand,
        ]
    }
}

/// Lays out each variable when it is first needed.
pub(super) struct Placement<'a> {
    chip: &'a Chip,
    definition: &'a Definition,
    layouts: Vec<Option<Rc<Layout>>>,
    schedules: FxHashMap<Request, Arc<Schedule>>,
    /// By the address of a list of convolutions and the tiles, as hashing the list for each of its
    /// operands would be quadratic.
    created: FxHashMap<[usize; 2], Arc<Schedule>>,
    /// For each slot, the views that have been laid out for it.
    planned: FxHashMap<[usize; 4], Vec<(Tensor, Rc<Layout>)>>,
    even: FxHashMap<(usize, usize, Range<usize>), Rc<Layout>>,
    /// Where the next tensor that is too small for all the tiles starts.
    next_tile: usize,
}

impl<'a> Placement<'a> {
    pub fn new(chip: &'a Chip, definition: &'a Definition) -> Self {
        let (schedules, created, planned, even) = Default::default();
        Self {
            chip,
            definition,
            layouts: vec![None; definition.variables.len()],
            schedules,
            created,
            planned,
            even,
            next_tile: 0,
        }
    }

    /// The chip's tiles for those of a virtual graph. A whole graph gets the whole chip.
    pub fn pool(&self, tiles: &Range<usize>) -> Result<Range<usize>> {
        if *tiles == (0..self.definition.target.tiles()) {
            return Ok(0..self.chip.tiles());
        }
        self.check_tile(tiles.end - 1).map(|()| tiles.clone())
    }

    pub fn check_tile(&self, tile: usize) -> Result<()> {
        let last = self.chip.tiles() - 1;
        ensure!(
            tile <= last,
            "it is mapped to tile {tile}, but the device's last tile is {last}"
        );
        Ok(())
    }

    pub fn schedule(&mut self, request: Request) -> Result<Arc<Schedule>> {
        if let Some(schedule) = self.schedules.get(&request) {
            return Ok(schedule.clone());
        }
        let schedule = request.schedule(self.chip)?;
        self.schedules.insert(request, schedule.clone());
        Ok(schedule)
    }

    /// The layout of a variable that has been placed.
    pub fn of(&self, variable: VariableId) -> &Rc<Layout> {
        self.layouts[variable.index()]
            .as_ref()
            .expect("a step places its tensors before it is priced")
    }

    pub fn layouts(&self) -> &[Option<Rc<Layout>>] {
        &self.layouts
    }

    /// The variable that `view` shows each element of once, if there is one.
    pub fn whole_variable(&self, view: &Tensor) -> Option<VariableId> {
        let [region] = view.regions() else {
            return None;
        };
        let count = self
            .definition
            .variable(region.variable)
            .tensor
            .num_elements();
        let is_whole = view.num_elements() == count && distinct_elements(region) == count;
        is_whole.then_some(region.variable)
    }

    /// The same, if nothing has yet decided or asked where that variable goes.
    pub fn free_variable(&self, view: &Tensor) -> Option<VariableId> {
        self.whole_variable(view).filter(|id| {
            let variable = self.definition.variable(*id);
            self.layouts[id.index()].is_none()
                && variable.placements.is_empty()
                && matches!(variable.role, Role::General)
        })
    }

    /// Gives each variable of `view` a layout, if it has none.
    pub fn place(&mut self, view: &Tensor) -> Result<()> {
        view.regions()
            .iter()
            .try_for_each(|region| self.place_variable(region.variable))
    }

    fn place_variable(&mut self, id: VariableId) -> Result<()> {
        // Clones of clones make chains of any length, so they are followed without recursion.
        let mut waiting = vec![id];
        while let Some(&id) = waiting.last() {
            let variable = self.definition.variable(id);
            let original = match &variable.role {
                Role::CloneOf(original) => self.whole_variable(original),
                _ => None,
            };
            if self.layouts[id.index()].is_some() {
                waiting.pop();
            } else if let Some(original) = original.filter(|id| self.layouts[id.index()].is_none())
            {
                waiting.push(original);
            } else {
                let layout = self
                    .lay_out(variable)
                    .map_err(|error| error.context(&variable.name))?;
                self.layouts[id.index()] = Some(layout);
            }
        }
        Ok(())
    }

    fn lay_out(&mut self, variable: &Variable) -> Result<Rc<Layout>> {
        let pool = self.pool(&variable.tiles)?;
        let suited = match &variable.role {
            _ if !variable.placements.is_empty() => return self.mapped(variable, pool),
            Role::General => None,
            Role::CloneOf(original) => self.beside(original, &variable.tensor, &pool),
            Role::ConvOperand(operand) => self.created(operand, pool.clone())?,
        };
        Ok(suited.unwrap_or_else(|| self.even(&variable.tensor, pool)))
    }

    /// The user's mapping, with whatever it leaves out spread evenly.
    fn mapped(&mut self, variable: &Variable, pool: Range<usize>) -> Result<Rc<Layout>> {
        let rest = self.even(&variable.tensor, pool);
        let (mut runs, mut next) = (Vec::new(), 0);
        for (run, tile) in variable.tile_intervals() {
            self.check_tile(tile)?;
            runs.extend(rest.spread.cut(next..run.start));
            next = run.end;
            runs.push((run, tile));
        }
        runs.extend(rest.spread.cut(next..variable.tensor.num_elements()));
        runs.retain(|(run, _)| !run.is_empty());
        Ok(Layout::in_order(Spread::new(runs)))
    }

    fn even(&mut self, tensor: &Tensor, pool: Range<usize>) -> Rc<Layout> {
        let (count, size) = (tensor.num_elements(), tensor.element_type().size());
        let grain = self.chip.vector_width(size as f64) as usize;
        let runs = || linear_intervals(count, pool.len(), LEAST_TILE_BYTES / size, grain);
        // Small tensors take turns, or they would pile up on the first tiles.
        let needed = (count * size / LEAST_TILE_BYTES).clamp(1, pool.len());
        let first = pool.start + self.next_tile % (pool.len() / needed) * needed;
        self.next_tile += 1;
        let spread = || {
            Layout::in_order(Spread::new(
                runs()
                    .zip(first..)
                    .map(|(run, tile)| (run, tile.min(pool.end - 1)))
                    .collect(),
            ))
        };
        self.even
            .entry((count, size, first..pool.end))
            .or_insert_with(spread)
            .clone()
    }

    /// The layout that puts each element of `view` on the tile of its counterpart in `model`.
    fn beside(&self, model: &Tensor, view: &Tensor, pool: &Range<usize>) -> Option<Rc<Layout>> {
        let layout = self.layouts[self.whole_variable(model)?.index()].as_ref()?;
        let span = layout.spread.shares.span();
        if span.start < pool.start || span.end > pool.end {
            return None;
        }
        if same_places(model, view) {
            return Some(layout.clone());
        }
        let step = layout.innermost_step(&model.regions()[0]).unwrap_or(1);
        Some(Layout::blocked(layout.spread.clone(), view, step))
    }

    /// Lays a free variable out beside `model`, and says whether it did.
    pub fn place_beside(&mut self, model: &Tensor, view: &Tensor) -> Result<bool> {
        let Some(id) = self.free_variable(view) else {
            return Ok(false);
        };
        let pool = self.pool(&self.definition.variable(id).tiles)?;
        self.layouts[id.index()] = self.beside(model, view, &pool);
        Ok(self.layouts[id.index()].is_some())
    }

    fn created(&mut self, operand: &ConvOperand, pool: Range<usize>) -> Result<Option<Rc<Layout>>> {
        if operand.role == ConvRole::Biases {
            return Ok(None);
        }
        let request = Request {
            convolutions: operand.convolutions.clone(),
            options: operand.multi_options.clone(),
            tiles: pool.len(),
        };
        let key = [Arc::as_ptr(&operand.convolutions).addr(), pool.len()];
        let schedule = match self.created.get(&key) {
            Some(schedule) => schedule.clone(),
            None => self.schedule(request)?,
        };
        self.created.insert(key, schedule.clone());
        let slot = Slot {
            schedule,
            pool,
            index: operand.index,
            operand: operand.role as usize,
        };
        Ok(self.planned(&slot, &operand.view))
    }

    /// Places `view`, to suit `slot` if it is a free variable.
    pub fn place_for(&mut self, slot: &Slot, view: &Tensor) -> Result<()> {
        if let Some(id) = self.free_variable(view)
            && self.pool(&self.definition.variable(id).tiles)? == slot.pool
        {
            self.layouts[id.index()] = self.planned(slot, view);
        }
        self.place(view)
    }

    /// Each slice of the tensor is shared out among the tiles that use it.
    fn planned(&mut self, slot: &Slot, view: &Tensor) -> Option<Rc<Layout>> {
        let seat = slot.schedule.seats[slot.index].as_ref()?;
        let known = self.planned.entry(slot.key()).or_default();
        if let Some((_, layout)) = known.iter().find(|(other, _)| same_places(view, other)) {
            return Some(layout.clone());
        }
        let tiles: Vec<_> = match slot.operand == 2 && seat.plan.remaps_output() {
            true => slot.pool.clone().collect(),
            false => seat
                .tiles(slot.pool.len())
                .map(|tile| slot.pool.start + tile)
                .collect(),
        };
        let grain = self.chip.vector_width(view.element_type().size() as f64) as usize;
        let runs = linear_intervals(view.num_elements(), tiles.len(), grain, grain).zip(tiles);
        let step = view.shape()[seat.plan.innermost_dims()[slot.operand] + 1..]
            .iter()
            .product();
        let layout = Layout::blocked(Spread::new(runs.collect()), view, step);
        known.push((view.clone(), layout.clone()));
        Some(layout)
    }

    /// Whether `view` lies just as `slot` wants it.
    pub fn suits(&self, slot: &Slot, view: &Tensor) -> bool {
        let known = self.planned.get(&slot.key()).into_iter().flatten();
        known.into_iter().any(|(other, layout)| {
            same_places(view, other) && Rc::ptr_eq(layout, self.of(view.regions()[0].variable))
        })
    }

    /// The distinct elements of a placed view on each tile.
    pub fn holders(&self, view: &Tensor) -> Rc<Shares> {
        let spread = |region: &Region| &self.of(region.variable).spread;
        match view.regions() {
            [region]
                if distinct_elements(region)
                    == self
                        .definition
                        .variable(region.variable)
                        .tensor
                        .num_elements() =>
            {
                spread(region).shares.clone()
            }
            regions => Rc::new(
                regions
                    .iter()
                    .flat_map(|region| spread(region).holders(region))
                    .collect(),
            ),
        }
    }

    /// The positions of a placed view between neighbours in a tile's memory.
    pub fn innermost_step(&self, view: &Tensor) -> Option<usize> {
        let region = view.regions().first()?;
        self.of(region.variable).innermost_step(region)
    }
}
