//! Rewrites of a module, each near-linear in its size.

mod attention;
mod bands;
mod copies;
mod dead_code;
mod epilogues;
mod folding;
mod formulas;
mod fusion;
mod layout;
mod overlaps;
mod rows;
mod together;
mod versions;
mod zeros;

use tremula_kernel::Machine;

use crate::ir::{Editor, Module, Op};

/// Makes a module ready for planning and, if asked, makes it fast.
pub fn run(module: &mut Module, machine: &Machine, optimise: bool) {
    if optimise {
        versions::split(module);
        let editor = &mut Editor::new(module);
        dead_code::remove(editor);
        copies::read_from_sources(editor);
        folding::embed_scalars(editor);
        folding::fold_constants(editor);
        epilogues::fuse_ready_maps(editor);
        fusion::merge_chains(editor);
        epilogues::fuse_all_maps(editor);
        fusion::merge_into_readers(editor);
        epilogues::fuse_after_reductions(editor);
        copies::write_to_destinations(editor);
        copies::join_neighbours(editor);
        copies::read_from_sources(editor);
        layout::choose(editor);
        attention::fuse(editor, machine);
    }
    module.steps.retain(|step| step.op != Op::Nothing);
    overlaps::separate(module);
    if optimise {
        zeros::expect(module);
    }
    together::group(module);
    if optimise {
        rows::chain(module, machine);
        bands::chain(module, machine);
    }
}
