//! Building convolution parameters from one list per transform.

use tremula_types::ElementType;

use super::{ConvDim, ConvParams};
use crate::{Error, Result};

/// Builds [`ConvParams`]. Every list has one entry per spatial dimension.
#[derive(Clone, Debug)]
#[must_use]
pub struct ConvParamsBuilder {
    params: ConvParams,
    /// The first list of the wrong length.
    mistake: Option<String>,
}

macro_rules! lists {
    ($($(#[$meta:meta])* $name:ident: $ty:ty => $($field:ident).+;)*) => {$(
        $(#[$meta])*
        pub fn $name(self, values: &[$ty]) -> Self {
            self.each(stringify!($name), values, |dim, value| dim.$($field).+ = value)
        }
    )*};
}

macro_rules! pairs_of_lists {
    ($($(#[$meta:meta])* $name:ident => $($field:ident).+;)*) => {$(
        $(#[$meta])*
        pub fn $name(self, lower: &[usize], upper: &[usize]) -> Self {
            self.each(stringify!($name), lower, |dim, value| dim.$($field).+[0] = value)
                .each(stringify!($name), upper, |dim, value| dim.$($field).+[1] = value)
        }
    )*};
}

impl ConvParamsBuilder {
    pub(super) fn new(ty: ElementType, field: &[usize], kernel: &[usize]) -> Self {
        let dims = field.iter().map(|&size| ConvDim::new(size, 1)).collect();
        let params = ConvParams {
            dims,
            ..ConvParams::matmul(ty, ty, [1; 4])
        };
        Self {
            params,
            mistake: None,
        }
        .each("the kernel shape", kernel, |dim, size| {
            dim.kernel_size = size
        })
    }

    /// The output's type, where it differs from the input's.
    pub fn output_type(mut self, ty: ElementType) -> Self {
        self.params.output_type = ty;
        self
    }

    /// The number of samples.
    pub fn batch(mut self, samples: usize) -> Self {
        self.params.batch = samples;
        self
    }

    /// The number of independent groups of channels.
    pub fn groups(mut self, groups: usize) -> Self {
        self.params.groups = groups;
        self
    }

    /// The input and output channels **of one group**.
    pub fn channels(mut self, input: usize, output: usize) -> Self {
        (self.params.in_channels, self.params.out_channels) = (input, output);
        self
    }

    lists! {
        /// The distance between the results that are kept.
        stride: usize => output.stride;
        /// The distance between the kernel's taps.
        dilation: usize => kernel.dilation;
        /// The distance between input elements, as in a transposed convolution.
        input_dilation: usize => input.dilation;
        /// Reverses the padded input.
        input_flip: bool => input.flip;
        /// Reverses the padded kernel.
        kernel_flip: bool => kernel.flip;
    }

    pairs_of_lists! {
        /// Zeros round the input.
        padding => input.padding;
        /// Zeros round the kernel.
        kernel_padding => kernel.padding;
        /// Zeros round the output.
        output_padding => output.padding;
        /// Elements dropped from the input.
        input_truncation => input.truncation;
        /// Elements dropped from the kernel.
        kernel_truncation => kernel.truncation;
        /// Results dropped before striding.
        output_truncation => output.truncation;
    }

    /// The parameters, if they are valid.
    pub fn build(self) -> Result<ConvParams> {
        match self.mistake {
            Some(mistake) => Err(Error::invalid(mistake).context("convolution")),
            None => self.params.validate().map(|()| self.params),
        }
    }

    fn each<T: Copy>(mut self, name: &str, values: &[T], set: impl Fn(&mut ConvDim, T)) -> Self {
        let (given, rank) = (values.len(), self.params.dims.len());
        if given != rank {
            self.mistake.get_or_insert(format!(
                "{name} has {given} entries for {rank} spatial dimensions"
            ));
        }
        self.params
            .dims
            .iter_mut()
            .zip(values)
            .for_each(|(dim, &value)| set(dim, value));
        self
    }
}
