//! Change of coordinates between views, on which every rewriting pass rests.
//!
//! A step that writes a view while it reads others pairs each written element with one element of
//! each of those. Given any other view of the written elements, a [`Correspondence`] finds the
//! matching views of the others. That inlines a map into its reader, sends a reader to a copy's
//! source or a writer to its destination, and lays a buffer out anew.

use smallvec::SmallVec;

use super::{Strides, View};

/// One digit of a mixed-radix address.
struct Digit {
    size: usize,
    stride: usize,
    /// The stride of each target along the digit.
    targets: Strides,
}

/// A pairing of the elements of one view with those of target views of the same shape.
pub struct Correspondence<'a> {
    /// The lowest address of the view.
    origin: usize,
    /// Innermost first.
    digits: SmallVec<[Digit; 4]>,
    targets: &'a [View],
    /// The element of each target that is paired with the origin.
    target_origins: Strides,
}

/// The targets, as seen through another view.
pub struct Translation {
    /// The calls of [`View::split`] that give the other view the shape of `views`.
    pub splits: SmallVec<[(usize, usize); 2]>,
    pub views: Vec<View>,
}

impl<'a> Correspondence<'a> {
    /// `None` unless each axis of `from` steps over all the axes inside it.
    pub fn new(from: &View, targets: &'a [View]) -> Option<Self> {
        if from.count() == 0 || from.repeats() {
            return None;
        }
        let mut target_origins: Strides = targets.iter().map(|t| t.offset as isize).collect();
        let mut digits = SmallVec::<[Digit; 4]>::new();
        let mut reach = 0;
        for axis in from.memory_order() {
            let (size, stride) = (from.shape[axis], from.strides[axis].unsigned_abs());
            if stride <= reach {
                return None;
            }
            reach += (size - 1) * stride;
            let mut strides: Strides = targets.iter().map(|t| t.strides[axis]).collect();
            if from.strides[axis] < 0 {
                for (origin, stride) in target_origins.iter_mut().zip(&mut strides) {
                    *origin += (size - 1) as isize * *stride;
                    *stride = -*stride;
                }
            }
            let continues = |inner: &Digit| {
                let continued = inner
                    .targets
                    .iter()
                    .map(|stride| stride * inner.size as isize);
                stride == inner.stride * inner.size && continued.eq(strides.iter().copied())
            };
            match digits.last_mut() {
                Some(inner) if continues(inner) => inner.size *= size,
                _ => digits.push(Digit {
                    size,
                    stride,
                    targets: strides,
                }),
            }
        }
        Some(Self {
            origin: from.extent().start,
            digits,
            targets,
            target_origins,
        })
    }

    /// The digits of a distance from the origin, if some element lies there.
    fn spell(&self, mut distance: usize) -> Option<Strides> {
        let mut spelling = Strides::from_elem(0, self.digits.len());
        for (value, digit) in spelling.iter_mut().zip(&self.digits).rev() {
            *value = (distance / digit.stride) as isize;
            distance %= digit.stride;
        }
        (distance == 0).then_some(spelling)
    }

    fn distance_in(&self, target: usize, spelling: &[isize]) -> isize {
        spelling
            .iter()
            .zip(&self.digits)
            .map(|(value, d)| value * d.targets[target])
            .sum()
    }

    /// If an axis runs over the end of a digit, how many of its steps fill that digit.
    fn steps_to_carry(&self, size: usize, step: &[isize]) -> Option<usize> {
        let (value, digit) = step
            .iter()
            .zip(&self.digits)
            .find(|(value, _)| **value != 0)?;
        let steps = digit.size / *value as usize;
        (1 < steps && steps < size && size.is_multiple_of(steps)).then_some(steps)
    }

    /// `None` if `view` holds an unpaired element, or if strides cannot describe the result.
    pub fn translate(&self, view: &View) -> Option<Translation> {
        if view.count() == 0 {
            return None;
        }
        let lowest = self.spell(view.extent().start.checked_sub(self.origin)?)?;
        let (mut first, mut highest) = (lowest.clone(), lowest);
        let (mut view, mut splits) = (view.clone(), SmallVec::new());
        let mut steps = SmallVec::<[Strides; 5]>::new();
        while steps.len() < view.shape.len() {
            let axis = steps.len();
            let (size, stride) = (view.shape[axis], view.strides[axis]);
            let mut step = self.spell(stride.unsigned_abs())?;
            if let Some(inner) = self.steps_to_carry(size, &step) {
                view.split(axis, inner);
                splits.push((axis, inner));
                continue;
            }
            for (digit, value) in step.iter_mut().enumerate() {
                let reach = (size - 1) as isize * *value;
                highest[digit] += reach;
                if stride < 0 {
                    first[digit] += reach;
                    *value = -*value;
                }
            }
            steps.push(step);
        }
        if highest
            .iter()
            .zip(&self.digits)
            .any(|(&value, digit)| value as usize >= digit.size)
        {
            return None;
        }
        let translated = |(index, target): (usize, &View)| View {
            buffer: target.buffer,
            ty: target.ty,
            offset: (self.target_origins[index] + self.distance_in(index, &first)) as usize,
            shape: view.shape.clone(),
            strides: steps
                .iter()
                .map(|step| self.distance_in(index, step))
                .collect(),
        };
        let views = self.targets.iter().enumerate().map(translated).collect();
        Some(Translation { splits, views })
    }
}

#[cfg(test)]
mod tests {
    use std::collections::{HashMap, HashSet};

    use fastrand::Rng;
    use tremula_types::ElementType;

    use super::*;
    use crate::ir::BufferId;

    fn addresses(view: &View) -> Vec<isize> {
        view.axes()
            .fold(vec![view.offset as isize], |starts, (size, stride)| {
                let run = |start| (0..size as isize).map(move |i| start + i * stride);
                starts.into_iter().flat_map(run).collect()
            })
    }

    /// A view of 24 elements, with its axes in any order, reversed or cut short.
    fn random_view(rng: &mut Rng, shape: &[usize], cut: bool) -> View {
        let mut view = View::dense(BufferId(0), ElementType::Float, shape);
        let mut order: Vec<_> = (0..shape.len()).collect();
        rng.shuffle(&mut order);
        view.pack(order);
        for axis in 0..shape.len() {
            if cut && rng.bool() {
                view.offset += view.strides[axis] as usize;
                view.shape[axis] -= 1;
            }
            if rng.u8(..4) == 0 {
                view.offset += (view.shape[axis] - 1) * view.strides[axis] as usize;
                view.strides[axis] *= -1;
            }
        }
        view
    }

    const SHAPES: [&[usize]; 5] = [&[24], &[4, 6], &[6, 4], &[3, 8], &[3, 4, 2]];

    #[test]
    fn a_translation_pairs_the_same_elements() {
        let (mut rng, mut found) = (Rng::with_seed(1), 0);
        for _ in 0..4000 {
            let [written, read] = [(); 2].map(|()| SHAPES[rng.usize(..5)]);
            let from = random_view(&mut rng, written, false);
            let targets = [random_view(&mut rng, written, false)];
            let reader = random_view(&mut rng, read, true);
            let pairs: HashMap<_, _> = addresses(&from)
                .into_iter()
                .zip(addresses(&targets[0]))
                .collect();
            if let Some(got) = Correspondence::new(&from, &targets)
                .unwrap()
                .translate(&reader)
            {
                let expected: Vec<_> = addresses(&reader).iter().map(|a| pairs[a]).collect();
                assert_eq!(addresses(&got.views[0]), expected);
                found += 1;
            }
        }
        assert!(found > 1500, "only {found} views were translated");
    }

    #[test]
    fn views_called_apart_share_nothing() {
        let (mut rng, mut apart) = (Rng::with_seed(2), 0);
        for _ in 0..4000 {
            let [a, b] = [(); 2].map(|()| {
                let shape = [rng.usize(2..4), rng.usize(2..4)];
                let mut view =
                    View::scalar(BufferId(0), ElementType::U8, rng.usize(40..52), &shape);
                view.strides = [12, -6, 6, 2, 1, -1].repeat(2)[rng.usize(..10)..][..2].into();
                view
            });
            let ours: HashSet<_> = addresses(&a).into_iter().collect();
            if !a.may_overlap(&b) {
                assert!(addresses(&b).iter().all(|address| !ours.contains(address)));
                apart += 1;
            }
        }
        assert!(apart > 500);
    }
}
