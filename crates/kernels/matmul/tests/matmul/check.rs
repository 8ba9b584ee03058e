//! Runs a product between guard pages, and compares it with the definition.

use fastrand::Rng;
use tremula_harness::{Guarded, run_guarded};
use tremula_kernel::{Level, Machine, Operand, Routine};
use tremula_matmul::{Matmul, plan};
use tremula_types::{ElementType, QuarterFormat, QuarterMetadata, Scalar, Term};

pub fn machines(threads: usize) -> impl Iterator<Item = Machine> {
    Level::available()
        .into_iter()
        .map(move |level| Machine::typical(level, threads))
}

pub fn metadata() -> QuarterMetadata {
    QuarterMetadata::new(QuarterFormat::F152, -2).unwrap()
}

/// A row-major product of floats.
pub fn dense(batch: &[usize], [rows, depth, columns]: [usize; 3]) -> Matmul {
    let operand =
        |matrix: [usize; 2]| Operand::dense(ElementType::Float, &[batch, &matrix].concat());
    Matmul {
        batch: batch.to_vec(),
        rows,
        depth,
        columns,
        a: operand([rows, depth]),
        b: operand([depth, columns]),
        c: operand([rows, columns]),
        constant: [false; 2],
        epilogue: None,
        exact: true,
        method: None,
    }
}

/// An operand's memory, and its values in row-major order.
pub struct Array {
    memory: Guarded,
    origin: usize,
    /// Each element's first byte.
    places: Vec<usize>,
    ty: ElementType,
    pub values: Vec<f64>,
}

impl Array {
    pub fn new(
        operand: &Operand,
        shape: &[usize],
        at_end: bool,
        mut value: impl FnMut() -> f64,
    ) -> Self {
        let (ty, size) = (operand.ty, operand.ty.size());
        let mut offsets = vec![0isize];
        for (&count, &stride) in shape.iter().zip(&operand.strides) {
            let along = |start| (0..count as isize).map(move |at| start + at * stride);
            offsets = offsets.into_iter().flat_map(along).collect();
        }
        let lowest = offsets.iter().copied().min().unwrap_or(0);
        let places: Vec<_> = offsets
            .iter()
            .map(|it| (it - lowest) as usize * size)
            .collect();
        let mut bytes = vec![0xff; places.iter().max().map_or(0, |last| last + size)];
        for &place in &places {
            match ty {
                ElementType::Quarter => bytes[place] = metadata().minifloat().encode(value()) as u8,
                _ => Scalar::from(value()).write(ty, &mut bytes[place..][..size]),
            }
        }
        let mut array = Self {
            memory: Guarded::new(&bytes, at_end),
            origin: -lowest as usize * size,
            places,
            ty,
            values: Vec::new(),
        };
        array.values = array.read();
        array
    }

    pub fn pointer(&mut self) -> *mut u8 {
        self.memory.as_mut_ptr().wrapping_add(self.origin)
    }

    pub fn read(&self) -> Vec<f64> {
        let (bytes, ty) = (self.memory.bytes(), self.ty);
        let read = |&place: &usize| match ty {
            ElementType::Quarter => metadata().minifloat().decode(bytes[place].into()),
            _ => Scalar::read(ty, &bytes[place..][..ty.size()]).to_f64(),
        };
        self.places.iter().map(read).collect()
    }

    fn gaps_are_untouched(&self) -> bool {
        let mut bytes = self.memory.bytes().to_vec();
        for &place in &self.places {
            bytes[place..][..self.ty.size()].fill(0xff);
        }
        bytes.iter().all(|&byte| byte == 0xff)
    }
}

pub struct Outcome {
    pub routine: Routine,
    pub got: Vec<f64>,
    pub expected: Vec<f64>,
}

pub fn run(
    matmul: &Matmul,
    machine: &Machine,
    seed: u64,
    value: impl Fn(&mut Rng) -> f64,
) -> Outcome {
    let Matmul {
        rows,
        depth,
        columns,
        ..
    } = *matmul;
    let (mut rng, at_end) = (Rng::with_seed(seed), !seed.is_multiple_of(4));
    let shape = |matrix: [usize; 2]| [&matmul.batch[..], &matrix].concat();
    let mut array =
        |operand, matrix| Array::new(operand, &shape(matrix), at_end, || value(&mut rng));
    let mut arrays = vec![
        array(&matmul.a, [rows, depth]),
        array(&matmul.b, [depth, columns]),
        Array::new(&matmul.c, &shape([rows, columns]), at_end, || f64::NAN),
    ];
    let extras = matmul.epilogue.iter().flat_map(|it| &it.operands);
    arrays.extend(extras.map(|operand| array(operand, [rows, columns])));

    let routine = plan(matmul, machine);
    let mut byte = metadata().to_byte();
    let mut pointers: Vec<_> = arrays.iter_mut().map(Array::pointer).collect();
    pointers.extend([&raw mut byte; 2]);
    // SAFETY: the arrays were laid out from the product's own strides.
    unsafe { run_guarded(&routine, &pointers) };
    assert!(arrays[2].gaps_are_untouched(), "{routine:?}: {matmul:?}");

    let element = |at: usize| {
        let (product, row, column) = (at / columns / rows, at / columns % rows, at % columns);
        let a = &arrays[0].values[(product * rows + row) * depth..][..depth];
        let b = &arrays[1].values[product * depth * columns..];
        let sum = a
            .iter()
            .enumerate()
            .map(|(k, a)| a * b[k * columns + column])
            .sum::<f64>();
        let Some(epilogue) = &matmul.epilogue else {
            return Scalar::from(sum).cast(matmul.c.ty).to_f64();
        };
        let product = epilogue
            .formula
            .nodes
            .iter()
            .find(|it| it.term == Term::Input(0));
        let mut inputs = vec![Scalar::from(sum).to_bits(product.unwrap().ty)];
        inputs.extend(
            arrays[3..]
                .iter()
                .map(|it| Scalar::from(it.values[at]).to_bits(it.ty)),
        );
        let result = tremula_reference::formula(&epilogue.formula, &inputs)[0];
        Scalar::from_bits(matmul.c.ty, result).to_f64()
    };
    let got = arrays[2].read();
    let expected = (0..got.len()).map(element).collect();
    Outcome {
        routine,
        got,
        expected,
    }
}

/// On small integers every order of summation gives the same result.
pub fn assert_exact(matmul: &Matmul, machine: &Machine, seed: u64) -> Routine {
    let Outcome {
        routine,
        got,
        expected,
    } = run(matmul, machine, seed, |rng| rng.i32(-4..=4).into());
    if let Some(at) = got.iter().zip(&expected).position(|(a, b)| a != b) {
        panic!(
            "element {at} is {}, not {}\n{routine:?}\n{matmul:?}",
            got[at], expected[at]
        );
    }
    routine
}
