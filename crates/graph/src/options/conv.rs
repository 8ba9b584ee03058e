//! Options of convolutions and multi-convolutions.

use std::path::PathBuf;

use tremula_types::ElementType;

use super::PlanConstraints;
use crate::{choices, options};

choices! {
    /// What a convolution is used for: a hint to the planners.
    pub enum Pass {
        /// A convolution on its own.
        None = "NONE",
        /// A matmul on its own.
        NoneMatmul = "NONE_MATMUL",
        /// A layer at inference.
        InferenceFwd = "INFERENCE_FWD",
        /// A layer's forward pass in training.
        TrainingFwd = "TRAINING_FWD",
        /// The gradient of a layer's input.
        TrainingBwd = "TRAINING_BWD",
        /// The gradient of a layer's weights.
        TrainingWu = "TRAINING_WU",
        /// A fully connected layer at inference.
        FcInferenceFwd = "FC_INFERENCE_FWD",
        /// A fully connected layer's forward pass in training.
        FcTrainingFwd = "FC_TRAINING_FWD",
        /// The gradient of a fully connected layer's input.
        FcTrainingBwd = "FC_TRAINING_BWD",
        /// The gradient of a fully connected layer's weights.
        FcTrainingWu = "FC_TRAINING_WU",
    }
}

impl Pass {
    /// Whether this marks a network layer, which admits algorithms that are within the error bound
    /// but not exact on small integers.
    pub fn is_network_layer(self) -> bool {
        !matches!(self, Self::None | Self::NoneMatmul)
    }

    /// Whether this is one of the `FC_*` passes.
    pub fn is_fully_connected(self) -> bool {
        use Pass::*;
        matches!(
            self,
            FcInferenceFwd | FcTrainingFwd | FcTrainingBwd | FcTrainingWu
        )
    }
}

choices! {
    /// The type in which partial sums are held.
    pub enum PartialsType {
        /// 16 bits.
        Half = "half",
        /// 32 bits.
        Float = "float",
    }
}

impl From<PartialsType> for ElementType {
    fn from(partials: PartialsType) -> Self {
        match partials {
            PartialsType::Half => Self::Half,
            PartialsType::Float => Self::Float,
        }
    }
}

choices! {
    /// An algorithm of the `Cpu` device, named as its plan report names it.
    pub enum CpuMethod {
        /// Whichever the cost model expects to be fastest.
        Auto = "auto",
        /// Convolution with vectors across output channels; matmul of small operands where they lie.
        Direct = "direct",
        /// Convolution with vectors along the innermost field dimension.
        Planar = "planar",
        /// Convolution with vectors across groups.
        Depthwise = "depthwise",
        /// Winograd's minimal filtering.
        Winograd = "winograd",
        /// Skips the zeros of an input, such as a ReLU's, against constant weights.
        Sparse = "sparse",
        /// Matmul on packed, cache-sized blocks.
        Packed = "packed",
        /// Matmul of few rows, which reads the right operand once where it lies.
        Stream = "stream",
        /// Matmul by inner products, for few rows or columns.
        Dot = "dot",
        /// Matmul of a network layer with constant weights, by Winograd's inner product.
        Paired = "paired",
    }
}

options! {
    /// Options of one convolution. `pass` and `cpu_method` act on `Cpu`; the rest on the IPU models.
    pub struct ConvOptions {
        /// The share of a tile's memory that temporary values should stay within. 0 asks for the least.
        "availableMemoryProportion" => available_memory_proportion: f64 = 0.6,
        /// What the convolution is used for.
        "pass" => pass: Pass = Pass::None,
        /// The accumulator's type. It is widened if it is narrower than the output.
        "partialsType" => partials_type: PartialsType = PartialsType::Float,
        /// The type of partial sums that pass between tiles.
        "partialsType.interTile" => inter_tile_partials_type: PartialsType = PartialsType::Float,
        /// The type of partial sums that pass between chips.
        "partialsType.interIPU" => inter_ipu_partials_type: PartialsType = PartialsType::Float,
        /// Loads weights into the matrix unit 128 bits at a time.
        "use128BitConvUnitLoad" => use_128_bit_conv_unit_load: bool = false,
        /// Pins parts of the tile plan.
        "planConstraints" => plan_constraints: PlanConstraints = PlanConstraints::default(),
        /// The stem of a file that receives constraints which reproduce the plan.
        "planConstraintsOutputFilename" => plan_constraints_output_filename: Option<PathBuf> = None,
        /// Sums many tiles' partials in two or three stages.
        "enableMultiStageReduce" => enable_multi_stage_reduce: bool = true,
        /// Sums partials with a quicker kernel that needs them in one block.
        "enableFastReduce" => enable_fast_reduce: bool = false,
        /// Copies an output with no useful channel grouping to an even layout.
        "remapOutputTensor" => remap_output_tensor: bool = true,
        /// Varies the first tile and the direction with the shape, to even out tile memory.
        "enableConvDithering" => enable_conv_dithering: bool = false,
        /// Keeps the planner from transforming the problem.
        "disableTransformations" => disable_transformations: bool = false,
        /// Counts the cycles of each stage.
        "insertTransformsCycleCountProgs" => insert_transforms_cycle_count_progs: bool = false,
        /// Costs the rearranging of operands with another formula.
        "experimental.convTransformsEstimates" => conv_transforms_estimates: bool = false,
        /// Copies the output into a single variable.
        "gatherConvOutput" => gather_conv_output: bool = false,
        /// Tries SLIC and VMAC only with 16 groups per block.
        "experimental.slicVmac16" => slic_vmac_16: bool = false,
        /// Turns off stochastic rounding in AMP kernels.
        "disableSRForAMPVertices" => disable_sr_for_amp_vertices: bool = false,
        /// Lets the planner expand dimensions within a tile too.
        "enableTileLevelExpandDims" => enable_tile_level_expand_dims: bool = false,
        /// Pins the algorithm on `Cpu`.
        "cpu.method" => cpu_method: CpuMethod = CpuMethod::Auto,
    }
}

choices! {
    /// How the convolutions of a multi-convolution share an IPU's tiles.
    pub enum PlanType {
        /// At the same time, on disjoint tiles.
        Parallel = "parallel",
        /// One after another, each on all tiles.
        Serial = "serial",
    }
}

options! {
    /// Options of a multi-convolution as a whole. They act on the IPU models.
    pub struct MultiConvOptions {
        /// Whether the convolutions run at the same time.
        "planType" => plan_type: PlanType = PlanType::Parallel,
        /// Tiles held back for each convolution that is not yet planned.
        "perConvReservedTiles" => per_conv_reserved_tiles: u32 = 50,
        /// The share by which the largest convolution may slow down for each other one, to free tiles.
        "cycleBackOff" => cycle_back_off: f64 = 0.1,
    }
}
