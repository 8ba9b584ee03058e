//! Stands in for the code generator on other processors and systems.

use std::sync::Arc;

use tremula_kernel::Level;

use crate::{
    Rows,
    block::Workload,
    lane::{Group, Program},
};

pub(crate) enum Code {}

impl Code {
    pub fn of(_: &Program, _: Level, _: Workload) -> Option<Arc<Self>> {
        None
    }

    pub fn lanes(&self) -> usize {
        match *self {}
    }

    pub fn program(&self) -> &Program {
        match *self {}
    }

    pub fn listing(&self, _constants: &[Group]) -> String {
        match *self {}
    }

    pub unsafe fn run(&self, _: &[Rows], _rows: usize, _columns: usize, _constants: &[Group]) {
        match *self {}
    }
}
