//! Calling a loaded model: from several threads, with changing shapes, and with wrong inputs.

use fluid::{Model, Options, Tensor};

use crate::{fixture, inputs_for, run};

fn load(name: &str, threads: usize) -> Model {
    Model::load(fixture(&format!("paddle3-pir/{name}")), &Options::new().threads(threads)).unwrap()
}

#[test]
fn results_do_not_depend_on_the_threads() {
    // The large images have work for all the threads.
    let pixels: Vec<_> = (0..3 * 3 * 256 * 192).map(|index| (index as f32 * 0.7).sin()).collect();
    let large_images = vec![("image".to_owned(), Tensor::new(&[3, 3, 256, 192], &pixels).unwrap())];
    for (name, inputs) in [("detector", None), ("detector", Some(large_images)), ("encoder", None)] {
        let alone = load(name, 1);
        let inputs = inputs.unwrap_or_else(|| inputs_for(&alone, 16));
        let expected = run(&alone, &inputs).unwrap();
        for threads in [2, 5, 16, 64] {
            assert!(run(&load(name, threads), &inputs).unwrap() == expected, "{name} on {threads} threads");
        }
    }
}

#[test]
fn a_profile_tells_which_steps_had_work_for_all_threads() {
    let model = load("detector", 16);
    let has_parallel_step = |shape: &[usize]| {
        let image = Tensor::zeros(fluid::DType::F32, shape).unwrap();
        let (_, profile) = model.profile(&[("image", &image)]).unwrap();
        profile.spans().iter().any(|span| span.serial_duration < span.duration)
    };
    assert!(!has_parallel_step(&[1, 3, 8, 8]));
    assert!(has_parallel_step(&[8, 3, 128, 128]));
}

#[test]
fn threads_share_a_model() {
    let model = &load("encoder", 2);
    std::thread::scope(|scope| {
        for extent in 1..5 {
            let inputs = inputs_for(model, extent);
            let alone = run(model, &inputs).unwrap();
            scope.spawn(move || {
                for _ in 0..20 {
                    assert_eq!(run(model, &inputs).unwrap(), alone);
                }
            });
        }
    });
}

#[test]
fn a_shape_that_depends_on_data_is_planned_again() {
    let model = load("shapes", 1);
    let x = Tensor::new(&[1, 6, 2], &[0.0_f32; 12]).unwrap();
    for count in [3, 0, 3] {
        let count_tensor = Tensor::new(&[1], &[count as i64]).unwrap();
        let outputs = model.run(&[("x", &x), ("count", &count_tensor)]).unwrap();
        assert_eq!(outputs.last().unwrap().shape(), [count + 2, 6, 2]);
    }
}

#[test]
fn writing_an_output_changes_no_other_and_no_later_call() {
    let model = load("shapes", 1);
    let inputs = inputs_for(&model, 2);
    let before = run(&model, &inputs).unwrap();
    let borrowed: Vec<_> = inputs.iter().map(|(name, tensor)| (name.as_str(), tensor)).collect();
    let mut outputs = model.run(&borrowed).unwrap();
    for (output, expected) in outputs.iter_mut().zip(&before) {
        assert_eq!(output.bytes().unwrap(), expected);
        output.bytes_mut().unwrap().fill(0xff);
    }
    assert_eq!(run(&model, &inputs).unwrap(), before);
}

#[test]
fn wrong_inputs_are_named() {
    let detector = load("detector", 1);
    let arithmetic = load("arithmetic", 1);
    let zeros = |shape: &[usize]| Tensor::zeros(fluid::DType::F32, shape).unwrap();
    let image = zeros(&[1, 3, 8, 8]);
    let too_wide = Tensor::new(&[1, 4], &[1_i64 << 40; 4]).unwrap();
    let errors = [
        detector.run(&[]),
        detector.run(&[("picture", &image)]),
        detector.run(&[("image", &image), ("image", &image)]),
        detector.run(&[("image", &zeros(&[3, 8, 8]))]),
        detector.run(&[("image", &zeros(&[1, 8, 8, 3]))]),
        detector.run(&[("image", &image.cast(fluid::DType::U8).unwrap())]),
        arithmetic.run(&[("x", &zeros(&[1, 3, 5])), ("n", &too_wide)]),
    ];
    insta::assert_snapshot!(errors.map(|outcome| outcome.unwrap_err().to_string()).join("\n"));
}
