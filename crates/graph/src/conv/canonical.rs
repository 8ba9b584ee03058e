//! The canonical form: a dimension's seventeen transforms as three slices and one [`Window`].

use std::ops::Range;

use tremula_types::Window;

use super::dim::dilated;
use super::{ConvDim, InputTransform, OutputTransform};

/// The part of one dimension of an operand that a convolution reads.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Span {
    /// The elements.
    pub range: Range<usize>,
    /// Whether they are read from the last to the first.
    pub reversed: bool,
}

impl Span {
    /// The span that `transform` keeps of `size` elements, and the zeros that come before it.
    fn of(size: usize, transform: &InputTransform) -> (Self, isize) {
        let range = transform.truncation[0]..size - transform.truncation[1];
        let reversed = transform.flip && range.len() > 1;
        (
            Self { range, reversed },
            transform.padding[usize::from(transform.flip)] as isize,
        )
    }

    /// Keeps the elements that are read in the turns `turns`.
    fn keep(&mut self, turns: &Range<usize>) {
        let start = match self.reversed {
            true => self.range.end - turns.end,
            false => self.range.start + turns.start,
        };
        *self = Self {
            range: start..start + turns.len(),
            reversed: self.reversed && turns.len() > 1,
        };
    }

    /// The inverse of [`of`](Self::of), with `padding` in reading order.
    fn transform(&self, size: usize, dilation: usize, mut padding: [usize; 2]) -> InputTransform {
        if self.reversed {
            padding.reverse();
        }
        let truncation = [self.range.start, size - self.range.end];
        InputTransform {
            truncation,
            dilation,
            padding,
            flip: self.reversed,
        }
    }
}

/// One dimension of a convolution in canonical form.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct CanonicalDim {
    /// The input elements that the window sees.
    pub input: Span,
    /// The kernel elements that are the window's taps.
    pub kernel: Span,
    /// The output elements that the window computes. The others are zero.
    pub output: Range<usize>,
    /// How those three meet.
    pub window: Window,
}

impl ConvDim {
    /// This dimension in canonical form. Only the output's own padding is left out of the window.
    pub fn canonical(&self) -> CanonicalDim {
        let (input, before_input) = Span::of(self.input_size, &self.input);
        let (kernel, before_kernel) = Span::of(self.kernel_size, &self.kernel);
        let output = self.output.padding[0]..self.output.padding[0] + self.computed_size();
        let window = simplified(Window {
            input: input.range.len(),
            kernel: kernel.range.len(),
            output: output.len(),
            stride: self.output.stride,
            dilation: self.kernel.dilation,
            input_dilation: self.input.dilation,
            padding: before_input - before_kernel - self.output.truncation[0] as isize,
        });
        CanonicalDim {
            input,
            kernel,
            output,
            window,
        }
    }

    /// An equivalent dimension in which unused elements are truncated, outputs that are known to
    /// be zero are padding, and transforms with no effect are gone.
    pub(super) fn canonicalize(&self) -> Self {
        let Some(CanonicalDim {
            input,
            kernel,
            output,
            window,
        }) = self.canonical().trimmed()
        else {
            return self.all_zero();
        };
        let reach =
            dilated(window.output, window.stride) + dilated(window.kernel, window.dilation) - 1;
        let after =
            reach as isize - window.padding - dilated(window.input, window.input_dilation) as isize;
        let positive = |extent: isize| extent.max(0).unsigned_abs();
        Self {
            input: input.transform(
                self.input_size,
                window.input_dilation,
                [window.padding, after].map(positive),
            ),
            kernel: kernel.transform(self.kernel_size, window.dilation, [0; 2]),
            output: OutputTransform {
                truncation: [-window.padding, -after].map(positive),
                stride: window.stride,
                padding: [output.start, self.output_size() - output.end],
            },
            ..*self
        }
    }

    /// A dimension of the same sizes that reads nothing.
    fn all_zero(&self) -> Self {
        let nothing = |size| InputTransform {
            truncation: [0, size],
            padding: [0, 1],
            ..Default::default()
        };
        Self {
            input: nothing(self.input_size),
            kernel: nothing(self.kernel_size),
            output: OutputTransform {
                truncation: [0, 1],
                stride: 1,
                padding: [0, self.output_size()],
            },
            ..*self
        }
    }

    /// The pairs of an output and a tap that meet an input element, rather than a zero.
    pub(super) fn multiply_adds(&self) -> u128 {
        /// With more outputs and more taps than this, a sample of them gives an estimate in good time.
        const MOST_COUNTED: usize = 1 << 18;
        let window = self.canonical().window;
        let mut sides = [
            (window.kernel, window.dilation),
            (window.output, window.stride),
        ];
        sides.sort_unstable();
        let [(few, few_step), (many, many_step)] = sides;
        let gap = window.input_dilation;
        let common = gcd(many_step, gap);
        let period = (gap / common) as i128;
        let inverse = modular_inverse((many_step / common) as i128, period);
        let count = |index: usize| {
            let first = (index * few_step) as isize - window.padding;
            if first % common as isize != 0 {
                return 0;
            }
            // The positions `first + turn * many_step` that hold an element come once a period.
            let turns = turns_within(
                first,
                many_step,
                many,
                dilated(window.input, gap) as isize - 1,
            );
            let phase = (-first as i128 / common as i128 * inverse - turns.start as i128)
                .rem_euclid(period);
            (turns.len() as u128)
                .saturating_sub(phase as u128)
                .div_ceil(period as u128)
        };
        let step = few.div_ceil(MOST_COUNTED).max(1);
        (0..few).step_by(step).map(count).sum::<u128>() * step as u128
    }
}

impl CanonicalDim {
    /// Drops the outputs, taps and input elements at either end that meet nothing, if any remain.
    fn trimmed(mut self) -> Option<Self> {
        /// Outputs that fall between the elements of a dilated input go one a round, and there may be billions.
        const MOST_ROUNDS: usize = 64;
        for _ in 0..MOST_ROUNDS {
            let before = self.window;
            let Window {
                stride,
                dilation,
                input_dilation,
                padding,
                ..
            } = before;
            let last = |size: usize, step: usize| Some((size.checked_sub(1)? * step) as isize);
            let last_output = last(before.output, stride)?;
            let last_tap = last(before.kernel, dilation)?;
            let last_input = last(before.input, input_dilation)?;
            let outputs = turns_within(
                last_tap - padding,
                stride,
                before.output,
                last_input + last_tap,
            );
            let taps = turns_within(
                last_output - padding,
                dilation,
                before.kernel,
                last_input + last_output,
            );
            let inputs = turns_within(
                padding,
                input_dilation,
                before.input,
                last_output + last_tap,
            );

            self.input.keep(&inputs);
            self.kernel.keep(&taps);
            self.output = self.output.start + outputs.start..self.output.start + outputs.end;
            self.window = simplified(Window {
                input: inputs.len(),
                kernel: taps.len(),
                output: outputs.len(),
                padding: padding + (inputs.start * input_dilation) as isize
                    - (outputs.start * stride + taps.start * dilation) as isize,
                ..before
            });
            if self.window == before {
                break;
            }
        }
        let Window {
            input,
            kernel,
            output,
            ..
        } = self.window;
        (input > 0 && kernel > 0 && output > 0).then_some(self)
    }
}

/// Those of `0..count` for which `first + turn * step` is within `0..=last`.
fn turns_within(first: isize, step: usize, count: usize, last: isize) -> Range<usize> {
    let turns_below = |bound: isize| {
        (bound - first)
            .max(0)
            .unsigned_abs()
            .div_ceil(step)
            .min(count)
    };
    turns_below(0)..turns_below(last + 1)
}

/// Removes the steps of single elements, and a factor that all the other steps share.
fn simplified(window: Window) -> Window {
    let step = |size: usize, step: usize| if size > 1 { step } else { 0 };
    let steps = [
        step(window.output, window.stride),
        step(window.kernel, window.dilation),
        step(window.input, window.input_dilation),
    ];
    let factor = steps
        .into_iter()
        .fold(window.padding.unsigned_abs(), gcd)
        .max(1);
    let [stride, dilation, input_dilation] = steps.map(|step| (step / factor).max(1));
    Window {
        stride,
        dilation,
        input_dilation,
        padding: window.padding / factor as isize,
        ..window
    }
}

fn gcd(a: usize, b: usize) -> usize {
    if b == 0 { a } else { gcd(b, a % b) }
}

/// The `x` for which `value * x` is 1 modulo `modulus`, where the two share no factor.
fn modular_inverse(value: i128, modulus: i128) -> i128 {
    match value % modulus {
        0 => 0,
        rest => (1 - modular_inverse(modulus, rest) * modulus) / rest,
    }
}
