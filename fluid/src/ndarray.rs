//! Conversions to and from the arrays of the ndarray crate.

use ndarray::{ArrayBase, ArrayViewD, Data, Dimension};
use phi::{Element, Result, error};

use crate::Tensor;

impl Tensor {
    /// A tensor with a copy of an array, which may have any layout.
    ///
    /// ```
    /// let columns = ndarray::array![[1.0_f32, 2.0], [3.0, 4.0]].reversed_axes();
    /// let tensor = fluid::Tensor::from_ndarray(&columns)?;
    /// assert_eq!(tensor.data::<f32>()?, [1.0, 3.0, 2.0, 4.0]);
    /// assert_eq!(tensor.as_ndarray::<f32>()?, columns.into_dyn());
    /// # Ok::<(), fluid::Error>(())
    /// ```
    pub fn from_ndarray<T: Element, D: Dimension>(array: &ArrayBase<impl Data<Elem = T>, D>) -> Result<Self> {
        if let Some(elements) = array.as_slice() {
            return Self::new(array.shape(), elements);
        }
        // A broadcast view may stand for more elements than fit in memory, so they go straight to the tensor.
        let mut tensor = Self::zeros(T::DTYPE, array.shape())?;
        for (element, &value) in tensor.data_mut()?.iter_mut().zip(array) {
            *element = value;
        }
        Ok(tensor)
    }

    /// The elements as an array, without a copy. Fails unless they are on the host and of type `T`.
    pub fn as_ndarray<T: Element>(&self) -> Result<ArrayViewD<'_, T>> {
        ArrayViewD::from_shape(self.shape(), self.data()?).map_err(|why| error!(InvalidArgument, "{why}"))
    }
}
