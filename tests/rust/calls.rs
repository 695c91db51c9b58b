//! Lent inputs, and options for one call.

use fluid::{DType, ErrorKind, Model, Options, RunOptions, Tensor, TensorView};
use serde_json::json;

use crate::fixture;
use crate::program::{op, pir};

fn digits(options: &Options) -> Model {
    Model::load(fixture("../../examples/digits"), options).unwrap()
}

fn pixels(batch: usize) -> Vec<f32> {
    (0..batch * 64).map(|index| (index as f32 * 0.7).sin()).collect()
}

#[test]
fn lent_inputs_give_the_same_answers_on_any_number_of_threads() {
    let model = digits(&Options::new().threads(1));
    let pixels = pixels(200);
    let tensor = Tensor::new(&[200, 1, 8, 8], &pixels).unwrap();
    let expected = model.run(&[("image", &tensor)]).unwrap();
    for threads in [1, 3, 1, 16] {
        for image in [TensorView::new(tensor.shape(), &pixels).unwrap(), TensorView::from(&tensor)] {
            let result = model.run_with(&[("image", image)], &RunOptions::new().threads(threads)).unwrap();
            assert_eq!(result.outputs[0].bytes().unwrap(), expected[0].bytes().unwrap());
            assert!(result.profile.is_none());
        }
    }
    assert_eq!(model.threads(), 1);
}

#[test]
fn a_calls_threads_reach_its_kernels() {
    let model = digits(&Options::new().threads(1));
    let pixels = pixels(1);
    let is_all_serial = |threads| {
        let image = TensorView::new(&[1, 1, 8, 8], &pixels).unwrap();
        let result = model.run_with(&[("image", image)], &RunOptions::new().threads(threads).profile(true));
        let profile = result.unwrap().profile.unwrap();
        profile.spans().iter().all(|span| span.serial_duration == span.duration)
    };
    // One small image has work for one thread, and never for two hundred.
    assert!(is_all_serial(200));
    assert!(!is_all_serial(1));
}

#[test]
fn an_output_that_is_a_lent_input_is_a_copy() {
    let file = pir(&[
        op("1.data", &[], &[1], json!({"name": "x"})),
        op("1.fetch", &[1], &[2], json!({"name": "y", "col": 0})),
    ]);
    let model = Model::load(&file, &Options::new()).unwrap();
    let mut elements = vec![1.0_f32, 2.0];
    let x = TensorView::new(&[2], &elements).unwrap();
    let outputs = model.run_with(&[("x", x)], &RunOptions::new()).unwrap().outputs;
    elements.fill(0.0);
    assert_eq!(outputs[0].data::<f32>().unwrap(), [1.0, 2.0]);
}

#[test]
fn a_lent_input_is_not_copied() {
    // The limit has room for the one result, but not for a copy of the input as well.
    const LEN: usize = 1 << 20;
    let file = pir(&[
        op("1.data", &[], &[1], json!({"name": "x"})),
        op("1.relu", &[1], &[2], json!({})),
        op("1.fetch", &[2], &[3], json!({"name": "y", "col": 0})),
    ]);
    let model = Model::load(&file, &Options::new().memory_limit(6 * LEN)).unwrap();
    let elements = vec![-1.0_f32; LEN];
    let x = TensorView::new(&[LEN], &elements).unwrap();
    let outputs = model.run_with(&[("x", x)], &RunOptions::new()).unwrap().outputs;
    assert!(outputs[0].data::<f32>().unwrap().iter().all(|&y| y == 0.0));
    assert!(elements.iter().all(|&x| x == -1.0));
}

#[test]
fn bytes_may_lie_at_any_address() {
    let model = digits(&Options::new());
    let tensor = Tensor::new(&[1, 1, 8, 8], &pixels(1)).unwrap();
    let expected = model.run(&[("image", &tensor)]).unwrap();
    for skipped in 0..4 {
        let padded = [&vec![0; skipped], tensor.bytes().unwrap()].concat();
        let image = TensorView::from_bytes(DType::F32, tensor.shape(), &padded[skipped..]).unwrap();
        let result = model.run_with(&[("image", image)], &RunOptions::new()).unwrap();
        assert_eq!(result.outputs[0].bytes().unwrap(), expected[0].bytes().unwrap());
    }
}

#[test]
fn wrong_views_and_options_are_refused() {
    let pixels = pixels(1);
    assert!(TensorView::new(&[65], &pixels).unwrap_err().message().contains("wrong number of bytes"));
    let image = TensorView::new(&[1, 1, 8, 8], &pixels).unwrap();
    let error =
        digits(&Options::new()).run_with(&[("image", image)], &RunOptions::new().threads(0)).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::InvalidArgument);
    assert!(error.message().contains("at least 1"));
}
