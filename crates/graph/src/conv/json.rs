//! The JSON form of a convolution's parameters, as the `--conv` flag takes it.

use std::str::FromStr;

use tremula_types::{ElementType, QuarterFormat, QuarterMetadata};

use super::{ConvParams, ConvParamsBuilder};
use crate::options::json::Node;
use crate::options::{OptionError, OptionValue};

type Result<T, E = OptionError> = std::result::Result<T, E>;

/// A convolution's parameters, with the formats that its operands have if they are quarter.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ConvDescription {
    /// The parameters of the forward pass.
    pub params: ConvParams,
    /// The format of the input.
    pub input_metadata: QuarterMetadata,
    /// The format of the weights.
    pub weights_metadata: QuarterMetadata,
    /// The format of the output's gradient.
    pub gradient_metadata: QuarterMetadata,
}

const KEYS: [&str; 18] = [
    "dataType",
    "inputType",
    "outputType",
    "batchSize",
    "numConvGroups",
    "inputChannelsPerConvGroup",
    "outputChannelsPerConvGroup",
    "inputFieldShape",
    "kernelShape",
    "inputTransform",
    "kernelTransform",
    "outputTransform",
    "fp8FormatFwd",
    "fp8ScaleFwd",
    "fp8FormatWeights",
    "fp8ScaleWeights",
    "fp8FormatBwd",
    "fp8ScaleBwd",
];

impl FromStr for ConvDescription {
    type Err = crate::Error;

    fn from_str(text: &str) -> crate::Result<Self> {
        let node: Node = text.parse()?;
        node.object(&KEYS)?;
        Ok(Self {
            params: read_params(&node)?.build()?,
            input_metadata: read_metadata(&node, "Fwd")?,
            weights_metadata: read_metadata(&node, "Weights")?,
            gradient_metadata: read_metadata(&node, "Bwd")?,
        })
    }
}

fn read_params(node: &Node) -> Result<ConvParamsBuilder> {
    let both = node.optional("dataType", Node::value::<ElementType>)?;
    let ty = |key| {
        let missing = || OptionError::new(key, "this key is missing, and so is `dataType`");
        node.optional(key, Node::value)?
            .or(both)
            .ok_or_else(missing)
    };
    let count = |key| node.required(key, Node::value);
    let field = node
        .optional("inputFieldShape", |shape| shape.array(Node::value))?
        .unwrap_or_default();
    let rank = field.len();
    let kernel = match rank {
        0 => node
            .optional("kernelShape", |shape| list(shape, rank, Node::value))?
            .unwrap_or_default(),
        _ => node.required("kernelShape", |shape| list(shape, rank, Node::value))?,
    };
    let input = Transform::read(node, "inputTransform", rank, &["dilation", "flip"])?;
    let taps = Transform::read(node, "kernelTransform", rank, &["dilation", "flip"])?;
    let output = Transform::read(node, "outputTransform", rank, &["stride"])?;
    Ok(ConvParams::builder(ty("inputType")?, &field, &kernel)
        .output_type(ty("outputType")?)
        .batch(count("batchSize")?)
        .groups(count("numConvGroups")?)
        .channels(
            count("inputChannelsPerConvGroup")?,
            count("outputChannelsPerConvGroup")?,
        )
        .input_truncation(&input.truncation[0], &input.truncation[1])
        .input_dilation(&input.step)
        .padding(&input.padding[0], &input.padding[1])
        .input_flip(&input.flip)
        .kernel_truncation(&taps.truncation[0], &taps.truncation[1])
        .dilation(&taps.step)
        .kernel_padding(&taps.padding[0], &taps.padding[1])
        .kernel_flip(&taps.flip)
        .output_truncation(&output.truncation[0], &output.truncation[1])
        .stride(&output.step)
        .output_padding(&output.padding[0], &output.padding[1]))
}

/// The arrays of one of the three transforms.
struct Transform {
    truncation: [Vec<usize>; 2],
    /// The dilation or the stride.
    step: Vec<usize>,
    padding: [Vec<usize>; 2],
    flip: Vec<bool>,
}

impl Transform {
    /// `own_keys` are those that not every transform has, the step's first.
    fn read(parent: &Node, key: &str, rank: usize, own_keys: &[&str]) -> Result<Self> {
        let ends @ [
            truncation_lower,
            truncation_upper,
            padding_lower,
            padding_upper,
        ] = [
            "truncationLower",
            "truncationUpper",
            "paddingLower",
            "paddingUpper",
        ];
        let read = |node: &Node| {
            node.object(&[&ends, own_keys].concat())?;
            let sizes = |key, default| -> Result<_> {
                Ok(node
                    .optional(key, |sizes| list(sizes, rank, Node::value))?
                    .unwrap_or(vec![default; rank]))
            };
            Ok(Self {
                truncation: [sizes(truncation_lower, 0)?, sizes(truncation_upper, 0)?],
                step: sizes(own_keys[0], 1)?,
                padding: [sizes(padding_lower, 0)?, sizes(padding_upper, 0)?],
                flip: node
                    .optional("flip", |flips| list(flips, rank, Node::boolean))?
                    .unwrap_or(vec![false; rank]),
            })
        };
        parent
            .optional(key, read)?
            .map_or_else(|| read(&Node::Object(Vec::new())), Ok)
    }
}

fn list<T>(node: &Node, rank: usize, read: fn(&Node) -> Result<T>) -> Result<Vec<T>> {
    let values = node.array(read)?;
    if values.len() != rank {
        return Err(OptionError::expected(
            &format!("{rank} entries, as `inputFieldShape` has"),
            node,
        ));
    }
    Ok(values)
}

fn read_metadata(node: &Node, operand: &str) -> Result<QuarterMetadata> {
    let Some(format) = node.optional(&format!("fp8Format{operand}"), Node::value)? else {
        return Ok(QuarterMetadata::default());
    };
    let key = format!("fp8Scale{operand}");
    let scale = node.optional(&key, Node::value)?.unwrap_or(0);
    QuarterMetadata::new(format, scale)
        .ok_or_else(|| OptionError::expected("-32 to 31", scale).within(&key))
}

impl OptionValue for ElementType {
    fn parse(text: &str) -> Result<Self> {
        text.parse()
            .map_err(|problem: String| OptionError::new("", problem))
    }

    fn print(&self) -> String {
        self.to_string()
    }
}

impl OptionValue for QuarterFormat {
    fn parse(text: &str) -> Result<Self> {
        let named = [Self::F143, Self::F152]
            .into_iter()
            .find(|format| format.print() == text);
        named.ok_or_else(|| OptionError::expected("F143 or F152", format!("`{text}`")))
    }

    fn print(&self) -> String {
        self.to_string()
    }
}
