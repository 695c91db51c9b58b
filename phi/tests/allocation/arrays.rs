//! A loop over a tensor array does not copy the array in each step.

use phi::ops::{ArrayOp, evaluate};
use phi::{DType, DenseTensor, ErrorKind};

use crate::allocator::measure;

fn number(value: usize) -> DenseTensor {
    DenseTensor::from_slice(&[1], &[value as i64]).unwrap()
}

fn write(array: &DenseTensor, index: usize, element: &DenseTensor) -> DenseTensor {
    evaluate(&ArrayOp::Write, &[array, &number(index), element]).unwrap()
}

fn read(array: &DenseTensor, index: usize) -> usize {
    evaluate(&ArrayOp::Read, &[array, &number(index)]).unwrap().data::<i64>().unwrap()[0] as usize
}

/// An array whose elements are their own indices.
pub fn counting(len: usize) -> DenseTensor {
    let mut array = DenseTensor::zeros(DType::I64, &[0]).unwrap();
    for index in 0..len {
        array = write(&array, index, &number(index));
    }
    array
}

/// Checks the bytes that a loop allocates. Its `step` takes an array that starts with `steps` elements, the number
/// of the step, and `steps`. The old array stays alive during the step, as it does in an executor.
fn assert_nearly_linear(step: impl Fn(&DenseTensor, usize, usize) -> DenseTensor) {
    let bytes = |steps: usize| {
        let mut array = counting(steps);
        let usage = measure(|| {
            for index in 0..steps {
                array = step(&array, index, steps);
            }
        });
        usage.total_bytes
    };
    let ratio = bytes(4000) / bytes(400);
    assert!(ratio < 16, "ten times the steps allocate {ratio} times as much");
}

#[test]
fn appending_what_was_read_is_nearly_linear() {
    assert_nearly_linear(|array, index, len| write(array, len + index, &number(read(array, index))));
}

#[test]
fn overwriting_is_nearly_linear() {
    assert_nearly_linear(|array, index, len| write(array, index * 7 % len, &number(index)));
}

#[test]
fn removing_from_the_middle_is_nearly_linear() {
    assert_nearly_linear(|array, index, len| {
        evaluate(&ArrayOp::Remove, &[array, &number((len - index) / 2)]).unwrap()
    });
}

#[test]
fn slicing_off_the_front_is_nearly_linear() {
    assert_nearly_linear(|array, _, len| {
        evaluate(&ArrayOp::Slice, &[array, &number(1), &number(len)]).unwrap()
    });
}

#[test]
fn a_write_leaves_the_old_array_as_it_was() {
    let old = counting(5);
    let first = write(&old, 2, &number(20));
    let second = write(&old, 2, &number(30));
    assert_eq!(read(&old, 2), 2);
    assert_eq!(read(&first, 2), 20);
    assert_eq!(read(&second, 2), 30);
}

#[test]
fn a_long_array_is_dropped_on_a_small_stack() {
    let array = counting(20_000);
    let dropper = std::thread::Builder::new().stack_size(128 << 10).spawn(move || drop(array));
    dropper.unwrap().join().unwrap();
}

#[test]
fn arrays_do_not_nest() {
    let array = counting(1);
    let error = evaluate(&ArrayOp::Write, &[&array, &number(0), &array]).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::InvalidArgument);
}
