//! Stands in for the code generator on other processors and systems.

use std::sync::Arc;

use crate::{
    Rows,
    lane::{Group, Program},
};

pub(crate) struct Style;

impl Style {
    pub fn new(_: &Program, _columns: usize, _streams: bool) -> Self {
        Self
    }
}

pub(crate) enum Code {}

impl Code {
    pub fn of(_: &Program, _: Style) -> Option<Arc<Self>> {
        None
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
