//! Profiles, as the data and texts that the Python classes show.

use pyo3::prelude::*;

#[pyclass(frozen, module = "tremula._native")]
pub struct Profile(pub tremula::Profile);

/// The fields of Python's `Step`.
type Step<'a> = (&'a str, &'a str, u64, f64, u64, u64, u64);

#[pymethods]
impl Profile {
    fn summary(&self) -> String {
        format!("{:#?}", self.0)
    }

    fn html(&self) -> String {
        String::new()
    }

    fn fits(&self) -> bool {
        self.0.tiles().is_none_or(|tiles| tiles.fits())
    }

    fn max_tile_bytes(&self) -> Option<u64> {
        self.0.tiles().map(|tiles| tiles.max_tile_bytes())
    }

    fn cycles(&self) -> Option<u64> {
        self.0.tiles().map(|_| {
            self.0
                .programs
                .iter()
                .map(|program| program.pass_cycles())
                .sum()
        })
    }

    fn total_bytes(&self) -> u64 {
        self.0.memory.total()
    }

    fn plans(&self) -> Vec<(&str, &str)> {
        self.0
            .plans
            .iter()
            .map(|plan| (&*plan.name, &*plan.text))
            .collect()
    }

    fn steps(&self) -> Vec<Step<'_>> {
        let steps = self.0.steps();
        steps
            .map(|step| {
                (
                    &*step.name,
                    &*step.kind,
                    step.executions,
                    step.seconds,
                    step.cycles.total(),
                    step.flops,
                    step.bytes,
                )
            })
            .collect()
    }
}
