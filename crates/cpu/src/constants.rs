//! Computes, once for all engines of an executable, what depends on constants alone.

use std::collections::hash_map::Entry;
use std::ptr;
use std::sync::Arc;

use rustc_hash::{FxHashMap, FxHashSet};
use tremula_graph::{Bytes, Result};
use tremula_kernel::Buffers;

use crate::cache::{Piece, Recipe, Slab};
use crate::compiled::Compiled;
use crate::crew::{Crew, Scratch};
use crate::ir::{BufferId, Module, Problem, Step, Storage, View};
use crate::memory::{Extent, Memory, check_memory};
use crate::plan::Plan;
use crate::schedule::{Base, transient};

/// The folded buffers that runs read, and the shared packs.
#[derive(Default)]
pub struct Constants {
    places: FxHashMap<Base, Arc<Piece>>,
}

/// A step of the setup, or the packing for a step of a program.
struct Job<'a> {
    step: &'a Step,
    plan: &'a Plan,
    pack: Option<usize>,
}

impl Job<'_> {
    fn sources(&self) -> impl Iterator<Item = &View> {
        let inputs = self.step.inputs.iter().enumerate();
        inputs
            .filter(|(index, _)| self.pack.is_none() || self.plan.packed_from.contains(index))
            .map(|(_, view)| view)
    }

    fn products(&self) -> impl Iterator<Item = Base> {
        let outputs = self.step.outputs.iter().filter(|_| self.pack.is_none());
        outputs
            .map(|view| Base::Buffer(view.buffer))
            .chain(self.pack.map(Base::Pack))
    }
}

/// Each pack comes straight after its sources, so that those can be dropped early.
fn jobs(compiled: &Compiled) -> Vec<Job<'_>> {
    let Compiled {
        module,
        schedule,
        setup,
        ..
    } = compiled;
    let mut ready = FxHashMap::default();
    let mut jobs = Vec::new();
    for (at, (step, plan)) in module.setup.iter().zip(setup).enumerate() {
        ready.extend(step.outputs.iter().map(|view| (view.buffer, at)));
        jobs.push((
            at,
            Job {
                step,
                plan,
                pack: None,
            },
        ));
    }
    for (index, pack) in schedule
        .packs
        .iter()
        .enumerate()
        .filter(|(_, pack)| pack.is_shared)
    {
        let job = Job {
            step: &module.steps[pack.step],
            plan: &pack.plan,
            pack: Some(index),
        };
        let at = job
            .sources()
            .filter_map(|view| ready.get(&view.buffer).copied())
            .max();
        jobs.push((at.unwrap_or(0), job));
    }
    jobs.sort_by_key(|(at, _)| *at);
    jobs.into_iter().map(|(_, job)| job).collect()
}

fn recipes(module: &Module, jobs: &[Job]) -> FxHashMap<Base, Recipe> {
    let mut recipes = FxHashMap::<Base, Recipe>::default();
    let place = |view: &View| View {
        buffer: BufferId(0),
        ..view.clone()
    };
    for job in jobs {
        let source = |view: &View| match &module.buffers[view.buffer.0].storage {
            Storage::Constant(bytes) => (Recipe::of_constant(bytes), place(view)),
            _ => (recipes[&Base::Buffer(view.buffer)], place(view)),
        };
        let sources: Vec<_> = job.sources().map(source).collect();
        let routine = &job.plan.routine;
        let work = match job.pack {
            Some(_) => Recipe::of((sources, &routine.packing, routine.packed_bytes)),
            None => Recipe::of((
                sources,
                Problem::of(job.step),
                job.step.outputs.iter().map(place).collect::<Vec<_>>(),
            )),
        };
        for (number, product) in job.products().enumerate() {
            let recipe = recipes.entry(product).or_default();
            *recipe = Recipe::of((*recipe, work, number));
        }
    }
    recipes
}

impl Constants {
    pub fn at(&self, base: Base) -> Option<*mut u8> {
        self.places
            .get(&base)
            .map(|piece| piece.slab.memory.at(piece.bytes.start))
    }

    pub fn load(compiled: &Compiled) -> Result<Self> {
        let for_host = compiled.handles.all().map(|handle| handle.buffer);
        for id in for_host.chain(compiled.constants_in_use()) {
            if let Storage::Constant(bytes) = &compiled.module.buffers[id.0].storage {
                bytes.keep()?;
            }
        }
        let (mut constants, mut jobs) = (Self::default(), jobs(compiled));
        if jobs.is_empty() {
            return Ok(constants);
        }
        let (recipes, cache) = (
            recipes(&compiled.module, &jobs),
            &compiled.options.weight_cache,
        );
        let (mut extent, mut fresh, mut offsets) = (
            Extent::default(),
            FxHashMap::default(),
            FxHashMap::default(),
        );
        let kept = compiled.shared_data();
        for &(base, bytes) in &kept {
            if let Some(found) = cache.find(recipes[&base]) {
                constants.places.insert(base, found);
            } else if let Entry::Vacant(entry) = fresh.entry(recipes[&base]) {
                offsets.insert(base, entry.insert(extent.add(bytes)..extent.0).start);
            }
        }

        // Going backwards finds the jobs that are needed, and the last reader of each source.
        let mut needed: FxHashSet<Base> = offsets.keys().copied().collect();
        let mut work = Vec::new();
        while let Some(job) = jobs.pop() {
            if job.products().any(|product| needed.contains(&product)) {
                let sources = job.sources().map(|view| Base::Buffer(view.buffer));
                let spent: Vec<_> = sources
                    .filter(|&base| constants.at(base).is_none() && needed.insert(base))
                    .collect();
                work.push((job, spent));
            }
        }
        work.reverse();

        check_memory(extent.0)?;
        let ingredients =
            compiled
                .module
                .buffers
                .iter()
                .filter_map(|buffer| match &buffer.storage {
                    Storage::Constant(bytes) => Some(bytes.clone()),
                    _ => None,
                });
        let slab = Arc::new(Slab {
            memory: Memory::new(extent.0)?,
            _ingredients: ingredients.collect(),
        });
        let lasting = |base| offsets.get(&base).map(|&offset| slab.memory.at(offset));
        run(compiled, &work, lasting, &constants)?;
        let piece = |(recipe, bytes)| {
            (
                recipe,
                Arc::new(Piece {
                    slab: slab.clone(),
                    bytes,
                }),
            )
        };
        let fresh: FxHashMap<_, _> = fresh.into_iter().map(piece).collect();
        for (base, _) in kept {
            constants
                .places
                .entry(base)
                .or_insert_with(|| fresh[&recipes[&base]].clone());
        }
        cache.add(&fresh);
        Ok(constants)
    }
}

/// Runs each job, then frees the sources that it was the last to need.
fn run(
    compiled: &Compiled,
    work: &[(Job, Vec<Base>)],
    lasting: impl Fn(Base) -> Option<*mut u8>,
    cached: &Constants,
) -> Result<()> {
    let (buffers, options) = (&compiled.module.buffers, &compiled.options);
    let scratch_bytes = work
        .iter()
        .map(|(job, _)| job.plan.routine.scratch_bytes())
        .max();
    let scratch = &mut Scratch::new(scratch_bytes.unwrap_or(0), options.machine.threads)?;
    let mut crew = Crew::new(scratch, options.interrupt.as_ref());
    let mut fetched = FxHashMap::<Base, Bytes>::default();
    let mut passing = FxHashMap::<Base, Memory>::default();
    for (job @ Job { step, plan, pack }, spent) in work {
        for view in step.outputs.iter().filter(|_| pack.is_none()) {
            let (base, bytes) = (Base::Buffer(view.buffer), buffers[view.buffer.0].bytes());
            if let (None, Entry::Vacant(entry)) = (lasting(base), passing.entry(base)) {
                check_memory(bytes)?;
                entry.insert(Memory::new(bytes)?);
            }
        }
        for view in job.sources() {
            if let (Storage::Constant(bytes), Entry::Vacant(entry)) = (
                &buffers[view.buffer.0].storage,
                fetched.entry(Base::Buffer(view.buffer)),
            ) {
                entry.insert(bytes.for_now()?);
            }
        }
        let address = |&place: &usize| {
            let view = step.view(place);
            let base = Base::Buffer(view.buffer);
            let start = match &buffers[view.buffer.0].storage {
                Storage::Constant(_) => fetched.get(&base).map(|bytes| bytes.as_ptr().cast_mut()),
                _ => lasting(base)
                    .or_else(|| Some(passing.get(&base)?.at(0)))
                    .or_else(|| cached.at(base)),
            };
            start.map_or(ptr::null_mut(), |start| {
                start.wrapping_add(view.offset * view.ty.size())
            })
        };
        let operands: Vec<_> = plan.operands.iter().map(address).collect();
        let (bytes, packed) = transient(plan);
        let workspace = Memory::new(if pack.is_some() {
            plan.routine.workspace_bytes
        } else {
            bytes
        })?;
        let packed = job
            .products()
            .next()
            .filter(|_| pack.is_some())
            .and_then(&lasting)
            .unwrap_or(workspace.at(packed));
        let buffers = Buffers {
            operands: &operands,
            packed,
            workspace: workspace.at(0),
        };
        let phases = if pack.is_some() {
            &[]
        } else {
            &plan.routine.phases[..]
        };
        for kernels in [&plan.routine.prepare[..], phases] {
            // SAFETY: earlier jobs have made the sources, and packing touches no other operand.
            unsafe { crew.run(kernels, buffers, step.bytes_moved())? };
        }
        spent
            .iter()
            .for_each(|base| drop((passing.remove(base), fetched.remove(base))));
    }
    Ok(())
}
