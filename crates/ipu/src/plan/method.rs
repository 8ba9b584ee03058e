//! The five kernel families, their channel blocks, and when each applies.

use tremula_graph::options::{ConvOptions, MethodConstraints, MethodType};

use super::problem::Problem;
use super::types::{Precision, Types};
use crate::Chip;

/// The taps that SLIC slides along a row at once.
pub(super) const SLIC_WINDOW: u64 = 4;
/// The loads of input that fill one AMP unit's weights.
pub(super) const AMP_LOADS: u64 = 4;
/// HMAC's blocks are tried up to this length; a longer one saves little and splits coarsely.
const LONGEST_DOT_PRODUCT: u64 = 64;

/// A kernel family with its variant.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Family {
    Amp { units: u64, load_elements: u64 },
    Slic { chains: u64 },
    Hmac { limited: bool },
    Vmac,
    OuterProduct,
}

/// A kernel, the type that it reads, and the innermost block of its operands.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Method {
    pub family: Family,
    pub operand: Precision,
    pub groups: u64,
    pub in_channels: u64,
    pub out_channels: u64,
}

impl Method {
    /// The constraints that choose exactly this variant.
    pub fn constraints(&self) -> MethodConstraints {
        let mut pinned = MethodConstraints::default();
        pinned.ty = Some(match self.family {
            Family::Amp {
                units,
                load_elements,
            } => {
                pinned.conv_units = Some(units as u32);
                pinned.conv_input_load_elems = Some(load_elements as u32);
                MethodType::Amp
            }
            Family::Slic { chains } => {
                pinned.window_width = Some(SLIC_WINDOW as u32);
                pinned.conv_unit_chains_required = Some(chains as u32);
                MethodType::Slic
            }
            Family::Hmac { limited } => {
                pinned.use_limited_version = Some(limited);
                MethodType::Hmac
            }
            Family::Vmac => MethodType::Vmac,
            Family::OuterProduct => MethodType::OuterProduct,
        });
        pinned
    }

    /// The kernel rows that AMP takes at once to fill its units when the block is narrow.
    pub fn filter_height(&self) -> u64 {
        match self.family {
            Family::Amp { load_elements, .. } => load_elements * AMP_LOADS / self.in_channels,
            _ => 1,
        }
    }

    fn obeys(&self, options: &ConvOptions) -> bool {
        fn agree<T: PartialEq>(wanted: Option<T>, own: Option<T>) -> bool {
            wanted.is_none() || own.is_none() || wanted == own
        }
        let (pinned, own) = (&options.plan_constraints, self.constraints());
        let block = |wanted: Option<u32>, size| agree(wanted.map(u64::from), Some(size));
        let across_groups = matches!(self.family, Family::Slic { .. } | Family::Vmac);
        agree(pinned.method.ty, own.ty)
            && agree(pinned.method.conv_units, own.conv_units)
            && agree(
                pinned.method.conv_input_load_elems,
                own.conv_input_load_elems,
            )
            && agree(pinned.method.window_width, own.window_width)
            && agree(
                pinned.method.conv_unit_chains_required,
                own.conv_unit_chains_required,
            )
            && block(pinned.conv_groups_per_group, self.groups)
            && block(pinned.in_chans_per_group, self.in_channels)
            && block(pinned.partial_chans_per_group, self.out_channels)
            && !(options.slic_vmac_16 && across_groups && self.groups != 16)
    }
}

/// Every method that can compute `problem` and that the options allow.
pub(super) fn candidates(
    chip: &Chip,
    problem: &Problem,
    types: &Types,
    options: &ConvOptions,
) -> Vec<Method> {
    let mut list = Candidates {
        chip,
        problem,
        types,
        options,
        methods: Vec::new(),
    };
    let wide = types.operand.max(Precision::Half);
    if types.operand == Precision::Quarter && chip.fp8 && types.partial == Precision::Half {
        list.amp(Precision::Quarter);
        list.slic(Precision::Quarter);
    }
    list.amp(wide);
    list.slic(wide);
    list.vmac(wide);
    list.outer_product(wide);
    list.hmac(wide);
    list.methods
}

struct Candidates<'a> {
    chip: &'a Chip,
    problem: &'a Problem,
    types: &'a Types,
    options: &'a ConvOptions,
    methods: Vec<Method>,
}

impl Candidates<'_> {
    fn add(
        &mut self,
        family: Family,
        operand: Precision,
        [groups, in_channels, out_channels]: [u64; 3],
    ) {
        let method = Method {
            family,
            operand,
            groups,
            in_channels,
            out_channels,
        };
        if method.obeys(self.options) && !self.methods.contains(&method) {
            self.methods.push(method);
        }
    }

    fn width(&self, operand: Precision) -> u64 {
        self.chip.vector_width(operand.bytes()) as u64
    }

    fn has_half_partials(&self) -> bool {
        self.types.partial == Precision::Half
    }

    fn amp(&mut self, operand: Precision) {
        let (all, load_elements) = (self.chip.amp_units, self.width(operand));
        let mut shapes = vec![(all, all)];
        if operand != Precision::Quarter {
            shapes.push((all / 2, all / 2));
            // Two passes over half the units never beat the first shape, so only on request.
            if self.options.plan_constraints.method.conv_units.is_some() {
                shapes.push((all / 2, all));
            }
        }
        for (units, outputs) in shapes {
            for loads in [AMP_LOADS, 2, 1] {
                self.add(
                    Family::Amp {
                        units,
                        load_elements,
                    },
                    operand,
                    [1, load_elements * loads, outputs],
                );
            }
        }
    }

    fn slic(&mut self, operand: Precision) {
        let axes = &self.problem.axes;
        let slides = axes
            .iter()
            .all(|axis| !axis.is_flipped && axis.kernel_dilation == 1 && axis.input_dilation == 1)
            && axes.last().is_some_and(|axis| axis.stride <= 2);
        if !slides || self.options.pass.is_fully_connected() {
            return;
        }
        let narrow = [[1, 4, 4], [2, 2, 2], [4, 1, 1]];
        match operand {
            Precision::Quarter => self.add(Family::Slic { chains: 4 }, operand, [1, 8, 8]),
            Precision::Half => {
                if self.has_half_partials() {
                    for block in narrow.into_iter().chain([[8, 1, 1], [16, 1, 1]]) {
                        self.add(Family::Slic { chains: 4 }, operand, block);
                    }
                }
                for block in narrow {
                    self.add(Family::Slic { chains: 2 }, operand, block);
                }
            }
            Precision::Float => {}
        }
    }

    fn vmac(&mut self, operand: Precision) {
        let sizes: &[u64] = if self.has_half_partials() {
            &[4, 8, 16]
        } else {
            &[4]
        };
        for &groups in sizes.iter().filter(|_| operand == Precision::Half) {
            self.add(Family::Vmac, operand, [groups, 1, 1]);
        }
    }

    fn outer_product(&mut self, operand: Precision) {
        let axes = &self.problem.axes;
        let is_plain = axes
            .iter()
            .all(|axis| axis.stride == 1 && axis.input_dilation == 1 && !axis.is_flipped);
        // Its products have the operands' type, which must lose nothing that the user asked for.
        let sums =
            self.problem.in_channel_count() > 1 || axes.iter().any(|axis| axis.kernel.size() > 1);
        let needed = if sums {
            self.types.partial
        } else {
            self.types.result
        };
        if is_plain && needed <= operand && self.types.operand != Precision::Quarter {
            self.add(Family::OuterProduct, operand, [1, 1, self.width(operand)]);
        }
    }

    fn hmac(&mut self, operand: Precision) {
        let pinned = &self.options.plan_constraints;
        let family = Family::Hmac {
            limited: pinned.method.use_limited_version.unwrap_or(true),
        };
        let grain = if operand == Precision::Float { 1 } else { 2 };
        let whole = self.problem.in_channel_count().next_multiple_of(grain);
        let powers = std::iter::successors(Some(grain), |length| Some(length * 2));
        let lengths: Vec<u64> = match pinned.in_chans_per_group.map(u64::from) {
            Some(length) => vec![length],
            None => powers
                .take_while(|&length| length < whole.min(LONGEST_DOT_PRODUCT))
                .chain([whole.min(LONGEST_DOT_PRODUCT)])
                .collect(),
        };
        // Half partials are stored a word at a time.
        let outputs = if self.has_half_partials() { 2 } else { 1 };
        for length in lengths
            .into_iter()
            .rev()
            .filter(|length| *length > 0 && length % grain == 0)
        {
            self.add(family, operand, [1, length, outputs]);
        }
    }
}
