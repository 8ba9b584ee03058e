//! Handles and streams, through which data passes between the host and an engine.

use std::marker::PhantomData;

use tremula_types::{Element, ElementType};

use crate::ir::{HandleId, HostAccess, Op, Stream};
use crate::{Graph, Result, Sequence, Tensor, ensure, limits};

macro_rules! handles {
    ($($(#[$doc:meta])* $name:ident,)*) => {$(
        $(#[$doc])*
        ///
        /// `T` is the host's element type. FP8 data, and that of a handle made by a `_bytes`
        /// method, is `u8`.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        pub struct $name<T>(HandleId, PhantomData<T>);

        impl<T> $name<T> {
            /// The handle without its type.
            pub fn id(&self) -> HandleId {
                self.0
            }
        }
    )*};
}

handles! {
    /// Lets the host write a tensor between runs, in row-major order.
    HostWrite,
    /// Lets the host read a tensor between runs, in row-major order.
    HostRead,
    /// A queue from the host, which programs [`receive`](Graph::receive) from.
    InputStream,
    /// A queue to the host, which programs [`send`](Graph::send) to.
    OutputStream,
}

pub(crate) fn check_host_type<T: Element>(element_type: ElementType) -> Result<()> {
    let expected = if element_type.is_fp8() {
        ElementType::U8
    } else {
        element_type
    };
    ensure!(
        T::TYPE == expected,
        "the tensor holds {element_type}, but the host's data is {}",
        T::TYPE
    );
    Ok(())
}

/// Host data. Only what a handle or stream exposes is fixed: a device may rearrange or drop the
/// rest.
impl Graph {
    /// A handle through which the host writes `tensor`.
    pub fn host_write<T: Element>(&self, tensor: &Tensor, name: &str) -> Result<HostWrite<T>> {
        check_host_type::<T>(tensor.element_type())
            .map_err(|error| error.context(format_args!("host write {name:?}")))?;
        Ok(HostWrite(
            self.host_write_bytes(tensor, name)?.0,
            PhantomData,
        ))
    }

    /// A handle through which the host writes a tensor of any type, in the device's format.
    pub fn host_write_bytes(&self, tensor: &Tensor, name: &str) -> Result<HostWrite<u8>> {
        self.check_destination(tensor)
            .map_err(|error| error.context(format_args!("host write {name:?}")))?;
        let access = HostAccess {
            name: self.full_name(name),
            tensor: tensor.clone(),
        };
        Ok(HostWrite(
            self.edit(|all| all.add_handle(|all| &mut all.host_writes, access)),
            PhantomData,
        ))
    }

    /// A handle through which the host reads `tensor`.
    pub fn host_read<T: Element>(&self, tensor: &Tensor, name: &str) -> Result<HostRead<T>> {
        check_host_type::<T>(tensor.element_type())
            .map_err(|error| error.context(format_args!("host read {name:?}")))?;
        Ok(HostRead(self.host_read_bytes(tensor, name)?.0, PhantomData))
    }

    /// A handle through which the host reads a tensor of any type, in the device's format.
    pub fn host_read_bytes(&self, tensor: &Tensor, name: &str) -> Result<HostRead<u8>> {
        self.check_tensor(tensor)
            .map_err(|error| error.context(format_args!("host read {name:?}")))?;
        let access = HostAccess {
            name: self.full_name(name),
            tensor: tensor.clone(),
        };
        Ok(HostRead(
            self.edit(|all| all.add_handle(|all| &mut all.host_reads, access)),
            PhantomData,
        ))
    }

    /// A stream from the host that moves `count` elements at a time.
    pub fn input_stream<T: Element>(&self, count: usize, name: &str) -> Result<InputStream<T>> {
        Ok(InputStream(
            self.input_stream_bytes(T::TYPE, count, name)?.0,
            PhantomData,
        ))
    }

    /// A stream from the host for any type, in the device's format.
    pub fn input_stream_bytes(
        &self,
        element_type: ElementType,
        count: usize,
        name: &str,
    ) -> Result<InputStream<u8>> {
        let stream = self.stream(element_type, count, name)?;
        Ok(InputStream(
            self.edit(|all| all.add_handle(|all| &mut all.input_streams, stream)),
            PhantomData,
        ))
    }

    /// A stream to the host that moves `count` elements at a time.
    pub fn output_stream<T: Element>(&self, count: usize, name: &str) -> Result<OutputStream<T>> {
        Ok(OutputStream(
            self.output_stream_bytes(T::TYPE, count, name)?.0,
            PhantomData,
        ))
    }

    /// A stream to the host for any type, in the device's format.
    pub fn output_stream_bytes(
        &self,
        element_type: ElementType,
        count: usize,
        name: &str,
    ) -> Result<OutputStream<u8>> {
        let stream = self.stream(element_type, count, name)?;
        Ok(OutputStream(
            self.edit(|all| all.add_handle(|all| &mut all.output_streams, stream)),
            PhantomData,
        ))
    }

    /// Fills `destination` with the stream's next transfer.
    pub fn receive<T>(
        &self,
        sequence: &mut Sequence,
        stream: &InputStream<T>,
        destination: &Tensor,
    ) -> Result<()> {
        let definition = self.definition();
        check_transfer(
            definition.find(&definition.input_streams, stream.0)?,
            destination,
        )?;
        self.record(
            sequence,
            "receive",
            Op::Receive {
                stream: stream.0,
                destination: destination.clone(),
            },
        )
    }

    /// Makes `source` the stream's next transfer.
    pub fn send<T>(
        &self,
        sequence: &mut Sequence,
        source: &Tensor,
        stream: &OutputStream<T>,
    ) -> Result<()> {
        let definition = self.definition();
        check_transfer(
            definition.find(&definition.output_streams, stream.0)?,
            source,
        )?;
        self.record(
            sequence,
            "send",
            Op::Send {
                source: source.clone(),
                stream: stream.0,
            },
        )
    }

    fn stream(&self, element_type: ElementType, count: usize, name: &str) -> Result<Stream> {
        limits::element_count(&[count])?;
        Ok(Stream {
            name: self.full_name(name),
            element_type,
            count,
        })
    }
}

fn check_transfer(
    Stream {
        name,
        element_type,
        count,
    }: &Stream,
    tensor: &Tensor,
) -> Result<()> {
    let fits = *element_type == tensor.element_type() && *count == tensor.num_elements();
    ensure!(
        fits,
        "stream {name:?} moves {count} elements of {element_type}, not {tensor}"
    );
    Ok(())
}
