//! Times draws of a million elements.

use std::time::Duration;

use tremula_harness::{huge_pages, time};
use tremula_kernel::Machine;
use tremula_random::{Draw, Entropy};
use tremula_types::{Distribution::*, ElementType::*};

fn main() -> Result<(), String> {
    let (machine, count) = (Machine::host()?, 1_000_000);
    let mut memory = [8, 8 * count].map(huge_pages);
    let operands = memory.each_mut().map(|map| map.as_mut_ptr());
    let (min, max, mean, std_dev, alpha) = (1.0, 100.0, 0.0, 1.0, 2.0);
    let distributions = [
        Uniform { min, max },
        LogUniform { min, max },
        Normal { mean, std_dev },
        TruncatedNormal {
            mean,
            std_dev,
            alpha,
        },
        Bernoulli { probability: 0.3 },
    ];
    for distribution in distributions {
        for ty in [Half, Float, Double, I32]
            .into_iter()
            .filter(|&ty| distribution.check(ty).is_ok())
        {
            let routine = Draw {
                distribution,
                ty,
                count,
                entropy: Entropy::State,
            }
            .plan(&machine);
            // SAFETY: the buffers hold a state and the elements.
            let took = unsafe {
                time(
                    &routine,
                    &operands,
                    machine.threads,
                    Duration::from_millis(30),
                )
            };
            println!(
                "{ty:8}{:9.1} µs  {distribution:?}",
                took.as_secs_f64() * 1e6
            );
        }
    }
    Ok(())
}
