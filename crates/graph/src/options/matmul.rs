//! Options of matrix multiplications.

use super::{ConvOptions, CpuMethod, PartialsType, Pass, PlanConstraints};
use crate::{choices, options};

choices! {
    /// Which pass of a fully connected layer a matmul is.
    pub enum FullyConnectedPass {
        /// None: a matmul on its own.
        None = "NONE",
        /// The layer at inference.
        InferenceFwd = "INFERENCE_FWD",
        /// The forward pass in training.
        TrainingFwd = "TRAINING_FWD",
        /// The gradient of the input.
        TrainingBwd = "TRAINING_BWD",
        /// The gradient of the weights.
        TrainingWu = "TRAINING_WU",
    }
}

options! {
    /// Options of a matmul. They become those of the [`ConvOptions`] field of the same name.
    pub struct MatMulOptions {
        /// The accumulator's type on the IPU models.
        "partialsType" => partials_type: PartialsType = PartialsType::Float,
        /// The share of a tile's memory that temporary values should stay within.
        "availableMemoryProportion" => available_memory_proportion: f64 = 0.6,
        /// Pins parts of the tile plan.
        "planConstraints" => plan_constraints: PlanConstraints = PlanConstraints::default(),
        /// Loads weights into the matrix unit 128 bits at a time.
        "use128BitConvUnitLoad" => use_128_bit_conv_unit_load: bool = false,
        /// Sums partials with a quicker kernel that needs them in one block.
        "enableFastReduce" => enable_fast_reduce: bool = false,
        /// Turns off stochastic rounding in AMP kernels.
        "disableSRForAMPVertices" => disable_sr_for_amp_vertices: bool = false,
        /// Sums many tiles' partials in two or three stages.
        "enableMultiStageReduce" => enable_multi_stage_reduce: bool = true,
        /// Copies an output with no useful grouping to an even layout.
        "remapOutputTensor" => remap_output_tensor: bool = true,
        /// Copies the output into a single variable.
        "gatherOutput" => gather_output: bool = false,
        /// What the matmul is used for.
        "fullyConnectedPass" => fully_connected_pass: FullyConnectedPass = FullyConnectedPass::None,
        /// Says that the right operand already has the layout that the plan wants.
        "inputRHSIsPreArranged" => input_rhs_is_pre_arranged: bool = false,
        /// Pins the algorithm on `Cpu`.
        "cpu.method" => cpu_method: CpuMethod = CpuMethod::Auto,
    }
}

impl From<&MatMulOptions> for ConvOptions {
    fn from(options: &MatMulOptions) -> Self {
        Self {
            pass: match options.fully_connected_pass {
                FullyConnectedPass::None => Pass::NoneMatmul,
                FullyConnectedPass::InferenceFwd => Pass::FcInferenceFwd,
                FullyConnectedPass::TrainingFwd => Pass::FcTrainingFwd,
                FullyConnectedPass::TrainingBwd => Pass::FcTrainingBwd,
                FullyConnectedPass::TrainingWu => Pass::FcTrainingWu,
            },
            partials_type: options.partials_type,
            available_memory_proportion: options.available_memory_proportion,
            plan_constraints: options.plan_constraints.clone(),
            use_128_bit_conv_unit_load: options.use_128_bit_conv_unit_load,
            enable_fast_reduce: options.enable_fast_reduce,
            disable_sr_for_amp_vertices: options.disable_sr_for_amp_vertices,
            enable_multi_stage_reduce: options.enable_multi_stage_reduce,
            remap_output_tensor: options.remap_output_tensor,
            gather_conv_output: options.gather_output,
            cpu_method: options.cpu_method,
            ..Self::default()
        }
    }
}
