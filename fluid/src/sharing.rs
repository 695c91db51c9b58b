//! Giving another process a tensor without copying it.

use phi::share::{self, Message, View};
use phi::{DType, Result, error};

use crate::Tensor;

/// A ticket lives no longer than its sender, so its form may change between releases.
type Ticket = (String, Vec<u8>, usize, usize, String, Vec<usize>, Vec<Vec<usize>>);

impl Tensor {
    /// A ticket with which another process of this user can [open](Self::open_shared) the same memory. It keeps
    /// the memory until it is opened, or until this process exits.
    ///
    /// The first time, a host tensor moves to shared memory. The tensor must be on `cpu`, `gpu` or `xpu`, and
    /// not be empty. Work that is queued on it is finished first.
    ///
    /// ```
    /// # use fluid::Tensor;
    /// let mut sent = Tensor::new(&[2], &[1_i32, 2])?;
    /// // SAFETY: the two tensors are used one after the other.
    /// let mut received = unsafe { Tensor::open_shared(&sent.share()?)? };
    /// received.data_mut::<i32>()?[0] = 7;
    /// assert_eq!(sent.data::<i32>()?, [7, 2]);
    /// # Ok::<(), fluid::Error>(())
    /// ```
    ///
    /// # Safety
    /// From then on the tensor, its later clones and the receivers' tensors all write the same elements. None
    /// may write them while another uses them.
    pub unsafe fn share(&mut self) -> Result<Vec<u8>> {
        // SAFETY: the caller vouches for it.
        let Message { place, handle, view } = unsafe { share::export(&mut self.0)? };
        let ticket: Ticket =
            (place.to_string(), handle, view.offset, view.size, view.dtype.to_string(), view.dims, view.lod);
        serde_json::to_vec(&ticket).map_err(|why| error!(Fatal, "cannot write a ticket: {why}"))
    }

    /// The tensor of a ticket from [`Self::share`]. Its sender must be alive, and for a device's memory stay so.
    ///
    /// # Safety
    /// As for [`Self::share`].
    pub unsafe fn open_shared(ticket: &[u8]) -> Result<Self> {
        let malformed = || error!(InvalidArgument, "the bytes are not the ticket of a shared tensor");
        let (place, handle, offset, size, dtype, dims, lod): Ticket =
            serde_json::from_slice(ticket).map_err(|_| malformed())?;
        let view = View { offset, size, dtype: DType::from_name(&dtype).ok_or_else(malformed)?, dims, lod };
        // SAFETY: the caller vouches for it.
        unsafe { share::import(&Message { place: place.parse()?, handle, view }) }.map(Self)
    }

    /// Whether it has been shared, or was opened from a ticket.
    pub fn is_shared(&self) -> bool {
        self.0.is_shared()
    }
}
