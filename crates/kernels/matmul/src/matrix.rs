//! Strided matrices in memory.

use tremula_kernel::{Fetch, Format};
use tremula_types::ElementType;

/// The corner of a strided matrix.
#[derive(Clone, Copy, Debug)]
pub struct Matrix {
    /// Its first element.
    pub at: *mut u8,
    /// The type of its elements.
    pub ty: ElementType,
    /// The format and scale of a quarter.
    pub metadata: u8,
    /// Elements between rows, and between columns.
    pub strides: [isize; 2],
}

impl Matrix {
    /// A matrix with no metadata.
    #[inline]
    pub fn new(at: *mut u8, ty: ElementType, strides: [isize; 2]) -> Self {
        Self {
            at,
            ty,
            metadata: 0,
            strides,
        }
    }

    /// Floats with adjacent columns.
    #[inline]
    pub fn floats(at: *mut f32, stride: usize) -> Self {
        Self::new(at.cast(), ElementType::Float, [stride as isize, 1])
    }

    /// The matrix that starts this many elements further on.
    #[inline]
    pub fn offset(self, elements: isize) -> Self {
        let at = self.at.wrapping_offset(elements * self.ty.size() as isize);
        Self { at, ..self }
    }

    /// The matrix that starts this many rows and columns further on.
    #[inline]
    pub fn moved(self, rows: usize, columns: usize) -> Self {
        self.offset(offset(&[rows, columns], &self.strides))
    }

    /// The same elements with rows called columns.
    #[inline]
    pub fn transposed(self) -> Self {
        let strides = [self.strides[1], self.strides[0]];
        Self { strides, ..self }
    }

    #[inline]
    pub(crate) fn format(self) -> Format {
        Format::of(self.ty, || self.metadata)
    }

    /// The cache lines of a part of this size, to be fetched over so many turns.
    #[inline]
    pub(crate) fn fetch(self, [rows, columns]: [usize; 2], turns: usize) -> Fetch {
        let size = self.ty.size();
        let (run, stride, runs) = match self.strides {
            [stride, 1] => (columns, stride, rows),
            [1, stride] => (rows, stride, columns),
            _ => return Fetch::NOTHING,
        };
        Fetch::new(self.at, run * size, stride * size as isize, runs, turns)
    }
}

/// Where an index lies, in elements.
#[inline]
pub fn offset(index: &[usize], strides: &[isize]) -> isize {
    let terms = index.iter().zip(strides);
    terms.map(|(&at, stride)| at as isize * stride).sum()
}
