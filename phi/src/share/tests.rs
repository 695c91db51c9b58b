//! Tests of the broker's tables, with this process as both sender and receiver.

use std::time::Duration;

use super::broker::Broker;
use super::{Message, export, import};
use crate::DenseTensor;

fn send(tensor: &mut DenseTensor) -> Message {
    // SAFETY: these tests never write a shared tensor.
    unsafe { export(tensor) }.unwrap()
}

fn receive(message: &Message) -> DenseTensor {
    // SAFETY: as above.
    unsafe { import(message) }.unwrap()
}

/// The broker's thread lets go of a block only once it sees the receiver hang up.
fn is_forgotten_soon(message: &Message) -> bool {
    for _ in 0..30_000 {
        if !Broker::get().unwrap().knows(&message.handle) {
            return true;
        }
        std::thread::sleep(Duration::from_millis(1));
    }
    false
}

#[test]
fn a_block_removes_its_own_entries() {
    let mut messages = Vec::new();
    for value in 0..100 {
        messages.push(send(&mut DenseTensor::from_slice(&[1], &[value]).unwrap()));
    }
    for (value, message) in (0..).zip(&messages) {
        assert!(Broker::get().unwrap().knows(&message.handle));
        assert_eq!(receive(message).data::<i32>().unwrap(), [value]);
        assert!(is_forgotten_soon(message));
    }
}

#[test]
fn messages_from_two_mappings_of_one_block_are_all_kept() {
    let mut original = DenseTensor::from_slice(&[1], &[7]).unwrap();
    let mut second_mapping = receive(&send(&mut original));
    let messages = [send(&mut original), send(&mut second_mapping)];
    drop(original);
    drop(second_mapping);
    for message in &messages {
        assert_eq!(receive(message).data::<i32>().unwrap(), [7]);
    }
    assert!(is_forgotten_soon(&messages[0]));
}
