//! Profiles, as the data and texts that the Python classes show.

use pyo3::prelude::*;

#[pyclass(frozen, module = "tremula._native")]
pub struct Profile(pub tremula::Profile);

/// The `tremula.Profile` that users see.
pub fn for_users(py: Python<'_>, profile: tremula::Profile) -> PyResult<Bound<'_, PyAny>> {
    py.import("tremula._profile")?
        .call_method1("Profile", (Profile(profile),))
}

/// The fields of Python's `Step`.
type Step<'a> = (&'a str, &'a str, u64, f64, u64, u64, u64);

#[pymethods]
impl Profile {
    fn summary(&self) -> String {
        self.0.to_string()
    }

    fn html(&self) -> String {
        self.0.html()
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
