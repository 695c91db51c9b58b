//! Row-major views with a row stride, whose bounds are checked once.

use std::marker::PhantomData;
use std::ops::Range;

/// How many elements lie between the first and the last of a matrix, inclusive.
fn extent(rows: usize, columns: usize, stride: usize) -> usize {
    if rows == 0 || columns == 0 {
        return 0;
    }
    (rows - 1).saturating_mul(stride).saturating_add(columns)
}

/// A matrix to read.
#[derive(Clone, Copy)]
pub struct Matrix<'a> {
    /// The elements from the first to the last, with the gaps between rows.
    pub(crate) data: &'a [f32],
    pub(crate) rows: usize,
    pub(crate) columns: usize,
    /// The distance between the starts of rows.
    pub(crate) stride: usize,
}

impl<'a> Matrix<'a> {
    /// Views `data` as rows that start `stride` elements apart.
    pub fn strided(data: &'a [f32], rows: usize, columns: usize, stride: usize) -> Self {
        Self { data: &data[..extent(rows, columns, stride)], rows, columns, stride }
    }

    /// Views all of `data` as rows of `columns`.
    pub fn new(data: &'a [f32], columns: usize) -> Self {
        Self::strided(data, data.len() / columns, columns, columns)
    }

    /// The elements of a matrix that has no gaps between its rows.
    pub fn as_slice(self) -> &'a [f32] {
        assert_eq!(self.columns, self.stride);
        self.data
    }

    /// A part of the matrix, which must not be empty.
    pub fn block(self, rows: Range<usize>, columns: Range<usize>) -> Self {
        assert!(rows.end <= self.rows && columns.end <= self.columns);
        let data = &self.data[rows.start * self.stride + columns.start..];
        Self::strided(data, rows.len(), columns.len(), self.stride)
    }
}

/// A matrix to write. It owns its elements but not the gaps between its rows, so that threads can hold
/// neighbouring blocks of one buffer.
///
/// That is why it holds a raw pointer: a slice over its rows would also claim the gaps, which another thread may
/// be writing. Code that uses the pointer must stay within the first `columns` elements of each row.
pub struct MatrixMut<'a> {
    /// The first element.
    pub(crate) start: *mut f32,
    pub(crate) rows: usize,
    pub(crate) columns: usize,
    /// The distance between the starts of rows.
    pub(crate) stride: usize,
    borrow: PhantomData<&'a mut [f32]>,
}

// SAFETY: it stands for `&mut [f32]`. Outside this crate, a shared reference reaches the elements only through the
// unsafe `block_unchecked`. Inside, routines write only to a matrix that their entry point was given by value.
unsafe impl Sync for MatrixMut<'_> {}

impl<'a> MatrixMut<'a> {
    /// Views all of `data` as rows of `columns`.
    pub fn new(data: &'a mut [f32], columns: usize) -> Self {
        let rows = data.len() / columns;
        Self { start: data.as_mut_ptr(), rows, columns, stride: columns, borrow: PhantomData }
    }

    /// The number of rows.
    pub fn rows(&self) -> usize {
        self.rows
    }

    /// The number of columns.
    pub fn columns(&self) -> usize {
        self.columns
    }

    /// The number of rows and of columns.
    pub fn size(&self) -> [usize; 2] {
        [self.rows, self.columns]
    }

    /// The elements of a matrix that has no gaps between its rows.
    pub fn into_slice(self) -> &'a mut [f32] {
        assert!(self.rows == 1 || self.columns == self.stride);
        // SAFETY: without gaps, the matrix owns this whole range.
        unsafe { std::slice::from_raw_parts_mut(self.start, self.rows * self.columns) }
    }

    /// A part of the matrix.
    pub fn block(&mut self, rows: Range<usize>, columns: Range<usize>) -> MatrixMut<'_> {
        // SAFETY: the exclusive borrow rules out any other block.
        unsafe { self.block_unchecked(rows, columns) }
    }

    /// A writable part of the matrix from a shared borrow, so that several threads can each take one.
    ///
    /// # Safety
    /// Blocks that are alive together must not overlap.
    pub unsafe fn block_unchecked(&self, rows: Range<usize>, columns: Range<usize>) -> MatrixMut<'_> {
        assert!(rows.end <= self.rows && columns.end <= self.columns);
        let start = self.start.wrapping_add(rows.start * self.stride + columns.start);
        MatrixMut {
            start,
            rows: rows.len(),
            columns: columns.len(),
            stride: self.stride,
            borrow: PhantomData,
        }
    }
}
