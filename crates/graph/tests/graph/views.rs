//! Random chains of views against plain lists of elements.

use std::collections::HashSet;

use fastrand::Rng;
use tremula_graph::{ElementType, Graph, Tensor};

/// A variable's index and an element of it.
type Element = (usize, usize);

#[derive(Clone)]
struct Listed {
    shape: Vec<usize>,
    elements: Vec<Element>,
}

impl Listed {
    fn at(&self, index: &[usize]) -> Element {
        self.elements[index
            .iter()
            .zip(&self.shape)
            .fold(0, |flat, (i, size)| flat * size + i)]
    }

    fn tabulate(shape: Vec<usize>, element: impl Fn(Vec<usize>) -> Element) -> Self {
        let index = |flat: usize| {
            (0..shape.len())
                .map(|dim| flat / shape[dim + 1..].iter().product::<usize>() % shape[dim])
                .collect()
        };
        Self {
            elements: (0..shape.iter().product())
                .map(|flat| element(index(flat)))
                .collect(),
            shape,
        }
    }

    /// Dimension `dim` gets `size` entries, of which entry `i` is the old entry `source(i)`.
    fn along(&self, dim: usize, size: usize, source: impl Fn(usize) -> usize) -> Self {
        let mut shape = self.shape.clone();
        shape[dim] = size;
        Self::tabulate(shape, |mut index| {
            index[dim] = source(index[dim]);
            self.at(&index)
        })
    }
}

pub fn elements(tensor: &Tensor) -> Vec<Element> {
    let mut elements = vec![None; tensor.num_elements()];
    for region in tensor.regions() {
        region.for_each_run(|position, offset, axis| {
            for i in 0..axis.size {
                let element = (
                    region.variable.index(),
                    offset.wrapping_add_signed(i as isize * axis.stride),
                );
                assert_eq!(
                    elements[position + i * axis.step].replace(element),
                    None,
                    "a position is covered twice"
                );
            }
        });
    }
    elements
        .into_iter()
        .map(|element| element.expect("a position is not covered"))
        .collect()
}

fn random_factors(mut count: usize, rng: &mut Rng) -> Vec<usize> {
    let mut shape = Vec::new();
    for _ in 0..rng.usize(..4) {
        shape.push(
            rng.choice(
                (1..=count)
                    .filter(|&size| count.is_multiple_of(size))
                    .collect::<Vec<_>>(),
            )
            .unwrap_or(2),
        );
        count /= shape[shape.len() - 1];
    }
    shape.push(count);
    shape
}

fn random_view(
    (tensor, list): &(Tensor, Listed),
    other: &(Tensor, Listed),
    rng: &mut Rng,
) -> (Tensor, Listed) {
    let dim = rng.usize(..tensor.rank());
    let (size, n) = (tensor.shape()[dim], rng.usize(1..4));
    let (view, expected) = match rng.u8(..13) {
        0 | 1 => {
            let start = rng.usize(..=size / 2);
            let end = rng.usize((size.div_ceil(2) + start / 2).max(start).min(size)..=size);
            (
                tensor.slice(start..end, dim),
                list.along(dim, end - start, |i| start + i),
            )
        }
        2 => (tensor.reverse(dim), list.along(dim, size, |i| size - 1 - i)),
        3 => (
            tensor.sub_sample(n, dim),
            list.along(dim, size.div_ceil(n), |i| i * n),
        ),
        4 => (
            tensor.broadcast(n, dim),
            list.along(dim, size * n, |i| i % size),
        ),
        5 => (
            tensor.upsample(n, dim),
            list.along(dim, size * n, |i| i / n),
        ),
        6 | 7 => {
            let mut order: Vec<_> = (0..tensor.rank()).collect();
            rng.shuffle(&mut order);
            let shuffled = Listed::tabulate(
                order.iter().map(|&dim| list.shape[dim]).collect(),
                |index| {
                    let mut source = index.clone();
                    order
                        .iter()
                        .zip(index)
                        .for_each(|(&dim, i)| source[dim] = i);
                    list.at(&source)
                },
            );
            (tensor.dim_shuffle(&order), shuffled)
        }
        8 if size > 2 * (n - 1) && tensor.rank() < 6 => {
            let (stride, dilation) = (rng.usize(1..4), rng.usize(1..3));
            let mut shape = list.shape.clone();
            shape.splice(dim..=dim, [(size - (n - 1) * dilation - 1) / stride + 1, n]);
            let windows = Listed::tabulate(shape, |mut index| {
                index[dim] = index[dim] * stride + index.remove(dim + 1) * dilation;
                list.at(&index)
            });
            (tensor.windows(n, stride, dilation, dim), windows)
        }
        9 | 10 if !tensor.is_empty() => {
            let mut shape = list.shape.clone();
            let entry = tensor.num_elements() / size;
            shape[dim] = other.0.num_elements() / entry;
            let count = shape[dim] * entry;
            let added = other
                .0
                .flatten()
                .slice(..count, 0)
                .unwrap()
                .reshape(&shape)
                .unwrap();
            let added_list = Listed {
                shape: shape.clone(),
                elements: other.1.elements[..count].to_vec(),
            };
            shape[dim] += size;
            let joined = Listed::tabulate(shape, |mut index| match index[dim].checked_sub(size) {
                None => list.at(&index),
                Some(i) => {
                    index[dim] = i;
                    added_list.at(&index)
                }
            });
            (Tensor::concat(&[tensor, &added], dim), joined)
        }
        _ => {
            let shape = random_factors(tensor.num_elements(), rng);
            (
                tensor.reshape(&shape),
                Listed {
                    shape,
                    elements: list.elements.clone(),
                },
            )
        }
    };
    (view.unwrap(), expected)
}

#[test]
fn random_views_name_the_listed_elements() {
    for seed in 0..1500 {
        let (graph, mut rng) = (Graph::default(), Rng::with_seed(seed));
        let mut pool = Vec::new();
        for variable in 0..2 {
            let shape: Vec<_> = (0..rng.usize(1..4)).map(|_| rng.usize(1..9)).collect();
            let tensor = graph.variable(ElementType::Float, &shape, "x").unwrap();
            let elements = (0..tensor.num_elements()).map(|i| (variable, i)).collect();
            pool.push((tensor, Listed { shape, elements }));
        }
        for _ in 0..14 {
            let other = &pool[rng.usize(..pool.len())];
            let (view, list) = random_view(&pool[pool.len() - rng.usize(1..=2)], other, &mut rng);
            assert_eq!(
                (view.shape(), elements(&view)),
                (&list.shape[..], list.elements.clone()),
                "seed {seed}"
            );

            let distinct: HashSet<_> = list.elements.iter().collect();
            assert_eq!(
                view.contains_aliases(),
                distinct.len() < list.elements.len(),
                "seed {seed}"
            );
            assert_eq!(
                view.overlaps(&other.0),
                other
                    .1
                    .elements
                    .iter()
                    .any(|element| distinct.contains(element)),
                "seed {seed}"
            );
            if let Some(strided) = view.strided() {
                let from_strides = Listed::tabulate(list.shape.clone(), |index| {
                    let distance = index
                        .iter()
                        .zip(&strided.strides)
                        .map(|(&i, stride)| i as isize * stride)
                        .sum();
                    (
                        strided.variable.index(),
                        strided.offset.wrapping_add_signed(distance),
                    )
                });
                assert_eq!(from_strides.elements, list.elements, "seed {seed}");
            }
            if view.num_elements() < 600 {
                pool.push((view, list));
            }
        }
    }
}

#[test]
fn views_that_numpy_keeps_strided_stay_strided() {
    for seed in 0..3000 {
        let mut rng = Rng::with_seed(seed);
        let shape: Vec<_> = (0..4).map(|_| rng.usize(1..12)).collect();
        let mut view = Graph::default()
            .variable(ElementType::Half, &shape, "x")
            .unwrap();
        for _ in 0..8 {
            let dim = rng.usize(..view.rank());
            let size = view.shape()[dim];
            let cut = rng.usize(..size);
            let next = match rng.u8(..7) {
                0 => view.slice(cut / 2..=cut, dim),
                1 => view.reverse(dim),
                2 => view.sub_sample(rng.usize(1..5), dim),
                3 => view.dim_roll(dim, 0),
                4 => view.expand(&[dim]).unwrap().broadcast(3, dim),
                5 => view.windows(cut / 2 + 1, rng.usize(1..3), 2, dim),
                _ => Tensor::concat(&view.slices(&[0..cut, cut..size], dim).unwrap(), dim),
            };
            view = next.unwrap();
            assert!(view.strided().is_some(), "seed {seed}: {view:?}");
        }
    }
}

#[test]
fn the_size_of_a_view_does_not_depend_on_its_elements() {
    let n = 1_000_003;
    let x = Graph::default()
        .variable(ElementType::U8, &[n, 6, n], "x")
        .unwrap();
    let view = x
        .dim_shuffle(&[2, 0, 1])
        .unwrap()
        .flatten()
        .slice(5.., 0)
        .unwrap()
        .sub_sample(4, 0)
        .unwrap();
    assert!(
        view.regions().len() < 20,
        "{} regions",
        view.regions().len()
    );
    assert!(view.is_parallel_writeable());
    let [even, odd] = [0, 1].map(|start| {
        x.flatten()
            .slice(start.., 0)
            .unwrap()
            .sub_sample(2, 0)
            .unwrap()
    });
    assert!(!even.overlaps(&odd) && even.overlaps(&view));
}

#[test]
fn joining_many_slices_gives_back_the_whole() {
    let n = 20_000;
    let x = Graph::default()
        .variable(ElementType::Float, &[3, n], "x")
        .unwrap();
    let mut columns: Vec<_> = (0..n).map(|i| x.select(i, 1).unwrap()).collect();
    assert_eq!(Tensor::stack(&columns, 1).unwrap(), x);
    Rng::with_seed(1).shuffle(&mut columns);
    assert!(Tensor::stack(&columns, 1).unwrap().is_parallel_writeable());
}

#[test]
fn dimensions_move_appear_and_vanish() {
    let x = Graph::default()
        .variable(ElementType::Float, &[2, 3, 4, 5], "x")
        .unwrap();
    assert_eq!(
        x.dim_shuffle_partial(&[0, 3], &[2, 0]).unwrap().shape(),
        [5, 3, 2, 4]
    );
    assert_eq!(x.flatten_dims(1..3).unwrap().shape(), [2, 12, 5]);
    assert_eq!(
        x.expand(&[0, 2]).unwrap().squeeze(&[2]).unwrap().shape(),
        [1, 2, 3, 4, 5]
    );
    assert_eq!(elements(&x.index(&[1, 2, 3, 4]).unwrap()), [(0, 119)]);
    assert_eq!(
        x.append(&x.select(0, 2).unwrap(), 2).unwrap().shape(),
        [2, 3, 5, 5]
    );
    assert!(x.at(1).unwrap().is_contiguous() && !x.transpose().unwrap().is_contiguous());
}
