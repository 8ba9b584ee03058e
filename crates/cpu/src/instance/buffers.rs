//! The caller's memory, paired with a handle.

use std::marker::PhantomData;
use std::mem::MaybeUninit;

use tremula_graph::ir::HandleId;
use tremula_graph::{Element, HostRead, HostWrite};

/// Values for a tensor that the host writes, in row-major order.
#[derive(Clone, Copy, Debug)]
pub struct Input<'a> {
    pub(super) handle: HandleId,
    pub(super) bytes: &'a [u8],
}

impl<'a> Input<'a> {
    /// The elements for a typed handle.
    pub fn new<T: Element>(handle: &HostWrite<T>, values: &'a [T]) -> Self {
        Self::bytes(handle.id(), bytemuck::cast_slice(values))
    }

    /// Elements in the device's format, for the [`id`](HostWrite::id) of a handle of any type.
    pub fn bytes(handle: HandleId, bytes: &'a [u8]) -> Self {
        Self { handle, bytes }
    }
}

/// Room for the values of a tensor that the host reads, in row-major order.
#[derive(Debug)]
pub struct Output<'a> {
    pub(super) handle: HandleId,
    pub(super) start: *mut u8,
    pub(super) len: usize,
    borrow: PhantomData<&'a mut [u8]>,
}

// SAFETY: it stands for a mutable slice of plain data.
unsafe impl Send for Output<'_> {}

impl<'a> Output<'a> {
    /// Room for the elements of a typed handle.
    pub fn new<T: Element>(handle: &HostRead<T>, values: &'a mut [T]) -> Self {
        Self::over(handle.id(), values)
    }

    /// Room for elements in the device's format, for the [`id`](HostRead::id) of a handle of any type.
    pub fn bytes(handle: HandleId, bytes: &'a mut [u8]) -> Self {
        Self::over(handle, bytes)
    }

    /// As [`bytes`](Self::bytes), in fresh memory. A call that succeeds has written all of it.
    pub fn uninit(handle: HandleId, bytes: &'a mut [MaybeUninit<u8>]) -> Self {
        Self::over(handle, bytes)
    }

    fn over<T>(handle: HandleId, room: &'a mut [T]) -> Self {
        Self {
            handle,
            len: size_of_val(room),
            start: room.as_mut_ptr().cast(),
            borrow: PhantomData,
        }
    }
}
