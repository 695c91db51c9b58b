//! Lowering onto the simulated accelerator: streams, waits and the places of parameters.

use std::path::Path;

use fluid::{Model, Options, Tensor};
use serde_json::json;

use crate::fixture;
use crate::program::{self, op};

fn lowered(model: impl AsRef<Path>, place: &str) -> String {
    let inspection = fluid::inspect(model, &Options::new().place(place.parse().unwrap()));
    inspection.expect("`cargo xtask stand-ins` says how to find the plugin").ir("lowered").unwrap()
}

#[test]
fn programs_that_name_places_and_streams_run() {
    program::assert_answers(&"sim:2".parse().unwrap());
}

/// The result of `relu` is dropped once its reader is launched. If its block were free at once, the
/// square of `y` would share it, on a stream that nothing orders after the other two.
#[test]
fn a_block_is_not_reused_while_a_stream_has_work_on_it() {
    let program = program::pir(&[
        op("1.data", &[], &[1], json!({"name": "x"})),
        op("1.data", &[], &[2], json!({"name": "y"})),
        op("1.relu", &[1], &[7], json!({"execution_stream": "left"})),
        op("1.square", &[7], &[3], json!({"execution_stream": "middle"})),
        op("1.square", &[2], &[4], json!({"execution_stream": "right"})),
        op("1.add", &[3, 4], &[5], json!({})),
        // A fallback, so that the host waits for the sum before it waits for any other stream.
        op("1.abs", &[5], &[8], json!({})),
        op("1.fetch", &[8], &[6], json!({"name": "sum", "col": 0})),
    ]);
    let model = Model::load(&program, &Options::new().place("sim:3".parse().unwrap())).unwrap();
    let x = Tensor::new(&[1], &[1.0_f32]).unwrap();
    let y = Tensor::new(&[1], &[3.0_f32]).unwrap();
    assert_eq!(model.run(&[("x", &x), ("y", &y)]).unwrap()[0].data::<f32>().unwrap(), [10.0]);
}

#[test]
fn parameters_are_on_the_device_and_copies_have_their_own_streams() {
    insta::assert_snapshot!(lowered(fixture("../../examples/digits"), "sim:0"));
}

/// The sums that read `%1` and `%3` again need no event: an earlier wait of their stream covers both.
#[test]
fn named_streams_get_only_the_events_that_they_need() {
    insta::assert_snapshot!(lowered(program::two_streams(), "sim:0"));
}

#[test]
fn an_input_declared_at_the_executors_place_needs_no_shadow_feed() {
    insta::assert_snapshot!(
        [lowered(program::legacy(), "sim:2"), lowered(program::legacy(), "sim:0")].join("\n")
    );
}

#[test]
fn a_programs_own_transfers_are_kept() {
    insta::assert_snapshot!(lowered(program::transfers(), "sim:0"));
}

#[test]
fn block_arguments_and_loop_carried_values_get_shadow_feeds() {
    let loops =
        ["paddle2-legacy", "paddle3-pir"].map(|writer| lowered(fixture(writer).join("recurrence"), "sim:0"));
    insta::assert_snapshot!([&loops[..], &[lowered(program::branch(), "sim:0")]].concat().join("\n"));
}
