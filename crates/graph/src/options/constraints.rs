//! Plan constraints: the parts of an IPU tile plan that a user has pinned.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::str::FromStr;

use super::json::Node;
use super::{OptionError, OptionValue};
use crate::choices;

type Result<T> = std::result::Result<T, OptionError>;

/// A part of the constraints' grammar.
trait Grammar: Sized {
    fn read(node: &Node) -> Result<Self>;

    /// `None` when it constrains nothing.
    fn write(&self) -> Option<Node>;
}

/// Declares a JSON object of the grammar. Each line reads `"key" => field: Type`.
macro_rules! objects {
    ($(
        $(#[$meta:meta])*
        pub struct $name:ident { $($(#[$field_meta:meta])* $key:literal => $field:ident: $ty:ty,)* }
    )*) => {$(
        $(#[$meta])*
        #[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
        pub struct $name { $($(#[$field_meta])* pub $field: $ty,)* }

        impl Grammar for $name {
            fn read(node: &Node) -> Result<Self> {
                node.object(&[$($key),*])?;
                Ok(Self { $($field: node.optional($key, Grammar::read)?.unwrap_or_default(),)* })
            }

            fn write(&self) -> Option<Node> {
                object([$(($key.to_string(), self.$field.write())),*])
            }
        }
    )*};
}

choices! {
    /// A family of IPU convolution kernels.
    pub enum MethodType {
        /// The matrix unit, with weights held and inputs streamed.
        Amp = "AMP",
        /// The matrix unit sliding a short window, for few channels per group.
        Slic = "SLIC",
        /// Vector dot products along input channels.
        Hmac = "HMAC",
        /// Vector multiply-adds across groups.
        Vmac = "VMAC",
        /// Products with nothing to sum.
        OuterProduct = "OUTER_PRODUCT",
    }
}

objects! {
    /// The kernel family and its variant. A field that belongs to another family has no effect.
    pub struct MethodConstraints {
        /// The family. JSON that gives `method` must give this.
        "type" => ty: Option<MethodType>,
        /// AMP: the units used.
        "convUnits" => conv_units: Option<u32>,
        /// AMP: the input elements loaded per cycle.
        "convInputLoadElems" => conv_input_load_elems: Option<u32>,
        /// SLIC: the window's width.
        "windowWidth" => window_width: Option<u32>,
        /// SLIC: the chains of units used.
        "convUnitChainsRequired" => conv_unit_chains_required: Option<u32>,
        /// HMAC: the variant with narrow counters.
        "useLimitedVersion" => use_limited_version: Option<bool>,
    }

    /// Constraints on one level of a plan.
    pub struct LevelConstraints {
        /// How the problem is reshaped.
        "transform" => transform: TransformConstraints,
        /// How the reshaped problem is cut up.
        "partition" => partition: PartitionConstraints,
    }

    /// How the problem is reshaped before it is cut up.
    pub struct TransformConstraints {
        /// Whether input and kernel trade roles.
        "swapOperands" => swap_operands: Option<bool>,
        /// Exactly the dimensions whose kernel extent is folded into input channels.
        "expandDims" => expand_dims: Option<BTreeSet<u32>>,
        /// Exactly the dimensions whose output extent is folded into output channels.
        "outChanFlattenDims" => out_chan_flatten_dims: Option<BTreeSet<u32>>,
        /// The allowed numbers of groups to merge into one.
        "combineConvGroupsFactor" => combine_conv_groups_factor: Option<BTreeSet<u32>>,
    }

    /// Into how many pieces each dimension is cut.
    pub struct PartitionConstraints {
        /// Pieces of the output field, by dimension.
        "fieldSplit" => field_split: BTreeMap<u64, u32>,
        /// Pieces of the batch.
        "batchSplit" => batch_split: Option<u32>,
        /// Pieces of the output channels.
        "outChanSplit" => out_chan_split: ChannelSplitConstraints,
        /// Pieces of the kernel, by dimension.
        "kernelSplit" => kernel_split: BTreeMap<u64, u32>,
        /// Pieces of the input channels.
        "inChanSplit" => in_chan_split: ChannelSplitConstraints,
        /// Pieces of the groups.
        "convGroupSplit" => conv_group_split: Option<u32>,
    }

    /// Into how many pieces channels are cut.
    pub struct ChannelSplitConstraints {
        /// Pieces that run on different tiles.
        "parallel" => parallel: Option<u32>,
        /// Pieces that run one after another.
        "serial" => serial: Option<u32>,
    }
}

/// The value of the option `planConstraints`. Whatever is `None` or empty is left to the planner.
///
/// It parses from, and prints as, JSON; the alternate form `{:#}` is indented.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct PlanConstraints {
    /// The kernel family.
    pub method: MethodConstraints,
    /// Groups in the innermost block.
    pub conv_groups_per_group: Option<u32>,
    /// Input channels in the innermost block.
    pub in_chans_per_group: Option<u32>,
    /// Output channels in the innermost block.
    pub partial_chans_per_group: Option<u32>,
    /// Level 0 is the whole device and level 1 one tile. Any other fails when planning.
    pub levels: BTreeMap<u64, LevelConstraints>,
}

const METHOD: &str = "method";
const BLOCKS: [&str; 3] = [
    "convGroupsPerGroup",
    "inChansPerGroup",
    "partialChansPerGroup",
];

impl FromStr for PlanConstraints {
    type Err = OptionError;

    fn from_str(text: &str) -> Result<Self> {
        if text.is_empty() {
            return Ok(Self::default());
        }
        let node: Node = text.parse()?;
        let mut levels = BTreeMap::new();
        for (key, level) in node.members()? {
            if key != METHOD && !BLOCKS.contains(&key.as_str()) {
                let known = [&[METHOD, "0", "1"][..], &BLOCKS].concat();
                let index = index(key).map_err(|_| OptionError::unknown_key(key, &known))?;
                levels.insert(
                    index,
                    Grammar::read(level).map_err(|error| error.within(key))?,
                );
            }
        }
        let method = node.optional(METHOD, |method| {
            let constraints = MethodConstraints::read(method)?;
            method.required("type", |_| Ok(constraints))
        })?;
        let [groups, inputs, outputs] = BLOCKS.map(|key| node.optional(key, Node::value));
        Ok(Self {
            method: method.unwrap_or_default(),
            conv_groups_per_group: groups?,
            in_chans_per_group: inputs?,
            partial_chans_per_group: outputs?,
            levels,
        })
    }
}

impl fmt::Display for PlanConstraints {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let empty = || Node::Object(Vec::new());
        let sizes = [
            self.conv_groups_per_group,
            self.in_chans_per_group,
            self.partial_chans_per_group,
        ];
        let blocks = BLOCKS
            .iter()
            .zip(sizes)
            .map(|(key, size)| (key.to_string(), size.write()));
        // A level stays even when it is empty: naming one that plans lack is an error.
        let levels = (self.levels.iter())
            .map(|(index, level)| (index.to_string(), Some(level.write().unwrap_or_else(empty))));
        let members = levels
            .chain([(METHOD.into(), self.method.write())])
            .chain(blocks);
        object(members).unwrap_or_else(empty).fmt(f)
    }
}

impl OptionValue for PlanConstraints {
    fn parse(text: &str) -> Result<Self> {
        text.parse()
    }

    fn print(&self) -> String {
        if *self == Self::default() {
            String::new()
        } else {
            self.to_string()
        }
    }
}

fn object(members: impl IntoIterator<Item = (String, Option<Node>)>) -> Option<Node> {
    let members: Vec<_> = members
        .into_iter()
        .filter_map(|(key, node)| Some((key, node?)))
        .collect();
    (!members.is_empty()).then_some(Node::Object(members))
}

/// A level or a dimension, which is written as a key.
fn index(key: &str) -> Result<u64> {
    (key.trim_start().parse::<i64>().ok())
        .and_then(|index| index.try_into().ok())
        .ok_or_else(|| OptionError::new(key, "the key must be an index: 0, 1, 2 and so on"))
}

macro_rules! scalars {
    ($($ty:ty => $read:path),*) => {$(
        impl Grammar for $ty {
            fn read(node: &Node) -> Result<Self> {
                $read(node)
            }

            fn write(&self) -> Option<Node> {
                Some(Node::Scalar(self.print()))
            }
        }
    )*};
}

scalars!(u32 => Node::value, MethodType => Node::value, bool => Node::boolean);

impl<T: Grammar> Grammar for Option<T> {
    fn read(node: &Node) -> Result<Self> {
        T::read(node).map(Some)
    }

    fn write(&self) -> Option<Node> {
        self.as_ref()?.write()
    }
}

impl Grammar for BTreeSet<u32> {
    fn read(node: &Node) -> Result<Self> {
        node.array(Node::value).map(Self::from_iter)
    }

    fn write(&self) -> Option<Node> {
        Some(Node::Array(
            self.iter().filter_map(Grammar::write).collect(),
        ))
    }
}

impl Grammar for BTreeMap<u64, u32> {
    fn read(node: &Node) -> Result<Self> {
        (node.members()?.iter())
            .map(|(key, split)| {
                Ok((
                    index(key)?,
                    split.value().map_err(|error| error.within(key))?,
                ))
            })
            .collect()
    }

    fn write(&self) -> Option<Node> {
        object(
            self.iter()
                .map(|(dimension, split)| (dimension.to_string(), split.write())),
        )
    }
}
