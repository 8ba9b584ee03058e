//! Options of maps, scaled adds and reductions.

use super::PartialsType;
use crate::options;

options! {
    /// Options of a map. None of them changes a result.
    pub struct MapOptions {
        /// Fuses the expression into one loop. Otherwise its operations run one at a time.
        "enableGenerateCodelet" => enable_generate_codelet: bool = true,
        /// Fuses even a single operation.
        "forceGenerateCodelet" => force_generate_codelet: bool = false,
        /// Allows special loops for a broadcast vector operand.
        "enableVectorBroadcastOptimisations" => enable_vector_broadcast_optimisations: bool = true,
        /// Rewrites operations with convenient constants into cheaper ones.
        "enableExpressionOptimizations" => enable_expression_optimizations: bool = true,
    }
}

options! {
    /// Options of a scaled add.
    pub struct ScaledAddOptions {
        /// Prefers speed to memory.
        "optimizeForSpeed" => optimize_for_speed: bool = false,
        /// The relative error within which a float scale of half data may be rounded to half.
        "scaleFloatToHalfTolerance" => scale_float_to_half_tolerance: f64 = 1e-6,
    }
}

options! {
    /// Options of a reduction. A type narrower than the output is widened.
    pub struct ReduceOptions {
        /// The accumulator's type within a tile. `None` leaves it to the library.
        "accumType.inVertex" => accum_type_in_vertex: Option<PartialsType> = None,
        /// The type of partial results that pass between tiles.
        "accumType.interTile" => accum_type_inter_tile: Option<PartialsType> = None,
    }
}
