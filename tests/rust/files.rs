//! Finding a model's files, and refusing the wrong ones.

use std::fs;

use fluid::{ErrorKind, Model, Options};
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::{fixture, inputs_for, run};

type Files<'a> = &'a [(&'a str, &'a [u8])];

fn bytes(name: &str) -> Vec<u8> {
    fs::read(fixture(name)).unwrap()
}

fn pir() -> Vec<u8> {
    bytes("paddle3-pir/shapes/model.json")
}

fn legacy() -> Vec<u8> {
    bytes("paddle2-legacy/shapes/model.pdmodel")
}

fn weights() -> Vec<u8> {
    bytes("paddle2-legacy/shapes/model.pdiparams")
}

fn folder(files: Files) -> TempDir {
    let folder = TempDir::new().unwrap();
    for (name, bytes) in files {
        fs::write(folder.path().join(name), bytes).unwrap();
    }
    folder
}

fn refusal(program: &[u8], weights: &[u8]) -> String {
    let folder = folder(&[("m.pdmodel", program), ("m.pdiparams", weights)]);
    Model::load(folder.path(), &Options::new()).unwrap_err().message().to_owned()
}

fn edited_pir(edit: impl FnOnce(&mut Value)) -> Vec<u8> {
    let mut document = serde_json::from_slice(&pir()).unwrap();
    edit(&mut document);
    document.to_string().into_bytes()
}

fn op_named<'a>(document: &'a mut Value, name: &str) -> &'a mut Value {
    let ops = document["program"]["regions"][0]["blocks"][0]["ops"].as_array_mut().unwrap();
    ops.iter_mut().find(|op| op["#"] == name).unwrap()
}

fn replaced(bytes: &[u8], old: &str, new: &str) -> Vec<u8> {
    let mut bytes = bytes.to_vec();
    while let Some(start) = bytes.windows(old.len()).position(|window| window == old.as_bytes()) {
        bytes[start..][..old.len()].copy_from_slice(new.as_bytes());
    }
    bytes
}

const PARAMETER: &str = "shapes_0.w_0";

#[test]
fn every_layout_on_disk_gives_the_same_model() {
    let pir = pir();
    let legacy = legacy();
    let weights = weights();
    let marked = [b"\xef\xbb\xbf", &pir[..]].concat();
    let layouts: [(&str, Files); _] = [
        ("m.json", &[("m.json", &pir), ("m.pdiparams", &weights)]),
        ("m.v2", &[("m.v2.json", &marked), ("m.v2.pdiparams", &weights), ("other.json", &pir)]),
        ("", &[("m.JSON", &pir), ("m.PDIPARAMS", &weights), ("m.pdmodel", b"stale"), ("._m.JSON", &pir)]),
        ("", &[("m.pdmodel", &legacy), ("m.pdiparams", &weights), ("m.json", b"{\"labels\": []}")]),
        ("renamed", &[("renamed", &legacy), ("renamed.pdiparams", &weights)]),
        ("", &[("__model__", &legacy), ("__params__", &weights)]),
        ("", &[("__model__", &legacy), (PARAMETER, &weights)]),
    ];
    let answers = layouts.map(|(path, files)| {
        let folder = folder(files);
        let model = Model::load(folder.path().join(path), &Options::new()).unwrap();
        run(&model, &inputs_for(&model, 2)).unwrap()
    });
    assert!(answers.iter().all(|answer| *answer == answers[0]));
}

#[test]
fn an_unclear_path_is_refused() {
    let message = |files: Files| Model::load(folder(files).path(), &Options::new()).unwrap_err().to_string();
    assert!(message(&[]).contains("has no program"));
    assert!(message(&[("m.json", &pir())]).contains("the weights are missing"));
    assert!(message(&[("a.json", &pir()), ("b.json", &pir())]).contains(r#"["a.json", "b.json"]"#));
}

#[test]
fn a_parameter_name_cannot_leave_the_folder() {
    let folder = folder(&[("__model__", &replaced(&legacy(), PARAMETER, "../escape.w0"))]);
    let error = Model::load(folder.path(), &Options::new().params(folder.path())).unwrap_err();
    assert!(error.message().contains("leads outside"), "{error}");
}

#[test]
fn every_version_of_pir_loads() {
    for version in 1..=4 {
        let program = edited_pir(|document| document["base_code"]["version"] = version.into());
        let folder = folder(&[("m.json", &program), ("m.pdiparams", &weights())]);
        Model::load(folder.path(), &Options::new()).unwrap();
    }
}

#[test]
fn every_cut_of_the_weights_is_noticed() {
    let legacy = legacy();
    let weights = weights();
    for len in 1..weights.len() {
        assert!(refusal(&legacy, &weights[..len]).contains("truncated"), "{len}");
    }
}

#[test]
fn an_absent_place_is_not_replaced() {
    let options = Options::new().place("xpu:9".parse().unwrap());
    assert_eq!(
        Model::load(fixture("paddle3-pir/shapes"), &options).unwrap_err().kind(),
        ErrorKind::Unavailable
    );
}

#[test]
fn wrong_files_are_named_for_what_they_are() {
    let pir = pir();
    let legacy = legacy();
    let weights = weights();
    let unknown_ops = edited_pir(|document| {
        op_named(document, "1.add")["#"] = "1.my_op".into();
        op_named(document, "1.flatten")["#"] = "3.their_op".into();
    });
    let unknown_attribute = edited_pir(|document| {
        op_named(document, "1.add")["A"] = json!([{"N": "saturate", "AT": {"#": "0.a_bool", "D": true}}]);
    });
    let undefined_operand = edited_pir(|document| op_named(document, "1.add")["I"][0]["%"] = 9999.into());
    let future = edited_pir(|document| *document = json!({"base_code": {"magic": "pir", "version": 5}}));
    let cases: [(&[u8], &[u8]); _] = [
        (b"", &weights),
        (&legacy[..1000], &weights),
        (&pir[..1000], &weights),
        (&weights, &legacy),
        (&legacy, &legacy),
        (b"{\"labels\": []}", &weights),
        (b"<!DOCTYPE html>", &weights),
        (b"\x1f\x8b\x08", &weights),
        (b"\x08\x07\x12\x07pytorch", &weights),
        (&[b"{\"a\":".repeat(300), b"}".repeat(300)].concat(), &weights),
        (&future, &weights),
        (&unknown_ops, &weights),
        (&replaced(&legacy, "expand_v2", "expand_v9"), &weights),
        (&unknown_attribute, &weights),
        (&undefined_operand, &weights),
        (&pir, b"version https://git-lfs.github.com/spec/v1"),
        (&pir, b"\x80\x04\x95"),
        (&pir, &weights.repeat(2)),
        (&pir, &bytes("paddle3-pir/detector/model.pdiparams")),
    ];
    insta::assert_snapshot!(cases.map(|(program, weights)| refusal(program, weights)).join("\n"));
}
