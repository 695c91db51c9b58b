"""Models, tensors and streams on the simulated accelerator.

With `lazy`, a stream does nothing until it is waited for, and with `poison` memory that nothing has written
is NaN. So these tests fail for certain if an event or a hold on a buffer is missing.
"""

import json
import multiprocessing
import os
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import oarlock
import pytest
from conftest import DIGITS, FIXTURES, arrays, assert_matches, recorded_calls
from oarlock import Tensor, core

DETECTOR = FIXTURES / "paddle3-pir/detector"
EXPECTED = arrays(DIGITS / "expected.npz")
RAMP = np.arange(600_000, dtype="f4")


@pytest.mark.parametrize("settings", ["", "lazy,poison", "delay=300,seed=1,poison"])
def test_every_fixture_gives_paddles_answers(sim, fixture, settings):
    sim.configure(settings)
    model = oarlock.load(fixture, place="sim:1")
    for inputs, expected in list(recorded_calls(fixture)) * 2:
        assert_matches(model.run(inputs), expected)
        results = model.run({name: Tensor(array, "sim:2") for name, array in inputs.items()}, on_device=True)
        assert {result.place for result in results} == {"sim:1"}
        assert_matches([result.numpy() for result in results], expected)


def test_a_model_with_every_kernel_copies_once_each_way(sim, images):
    model = oarlock.load(DIGITS, place="sim:0", fallback=False)
    model.run({"image": images})
    before = sim.counts("h2d", "d2h", "d2d", "record", "allocate")
    assert_matches(model.run({"image": images}), EXPECTED)
    # Each copy has an event that orders it, and one that ends a stream's hold on a buffer.
    assert (sim.counts("h2d", "d2h", "d2d", "record", "allocate") - before).tolist() == [1, 1, 0, 4, 0]


def test_feeds_and_results_can_stay_on_the_device(sim, images):
    model, image = oarlock.load(DIGITS, place=core.CustomPlace("sim", 3)), Tensor(images, "sim:3")
    before = sim.counts("h2d", "d2h", "d2d")
    (result,) = model.run({"image": image}, on_device=True)
    assert (sim.counts("h2d", "d2h", "d2d") == before).all()
    assert_matches([np.asarray(result)], EXPECTED)
    assert_matches(oarlock.load(DIGITS).run({"image": Tensor(images.astype("f8"), "sim:0")}), EXPECTED)


def test_threads_share_a_model_and_a_feed(sim):
    sim.configure("delay=100,poison")
    model, (inputs, expected) = oarlock.load(DETECTOR, place="sim:0"), next(recorded_calls(DETECTOR))
    feeds = {"image": Tensor(inputs["image"], "sim:0")}
    with ThreadPoolExecutor(4) as pool:
        for outputs in pool.map(model.run, [feeds] * 16):
            assert_matches(outputs, expected)


@pytest.mark.parametrize("source", ["cpu", "sim:0", "sim:1"])
@pytest.mark.parametrize("target", ["cpu", "sim:0", "sim:1"])
@pytest.mark.parametrize("device", ["sim:0", "sim:1"])
def test_a_queued_copy_owns_its_source(sim, source, target, device):
    sim.configure("lazy,poison")
    stream, copy = core.Stream(device), Tensor(RAMP * 0, target)
    copy.copy_from(Tensor(RAMP, source), stream)
    usurper = Tensor(-RAMP, source)
    np.testing.assert_array_equal(copy.numpy(), RAMP)
    np.testing.assert_array_equal(usurper.numpy(), -RAMP)


def test_a_queued_copy_owns_its_target(sim):
    sim.configure("lazy")
    stream = core.Stream("sim:0")
    Tensor(RAMP).to("sim:0", stream)
    usurper = Tensor(-RAMP, "sim:0")
    stream.synchronize()
    np.testing.assert_array_equal(usurper.numpy(), -RAMP)


def test_the_next_user_of_a_tensor_waits_for_its_copy(sim, images):
    sim.configure("lazy,poison")
    first, second, scratch = core.Stream("sim:0", 1), core.Stream("sim:0"), images.copy()
    image = Tensor(images * 0, "sim:0")
    image.copy_from(scratch, first)
    scratch[:] = 0
    assert not first.query()
    np.testing.assert_array_equal(image.to("cpu", second).numpy(), images)
    assert_matches(
        oarlock.load(DIGITS, place="sim:0").run({"image": Tensor(images).to("sim:0", first)}), EXPECTED
    )


def test_events_order_streams(sim):
    sim.configure("lazy")
    first, second, event = (
        core.Stream("sim:0", priority=1),
        core.Stream(core.CustomPlace("sim")),
        core.Event("sim:0"),
    )
    assert (first.priority, second.priority, second.place, event.query()) == (1, 2, "sim:0", True)
    Tensor(RAMP).to("sim:0", first)
    event.record(first)
    second.wait_event(event)
    assert not event.query() and not second.query()
    second.synchronize()
    assert event.query() and first.query()
    with pytest.raises(ValueError, match="another device"):
        event.record(core.Stream("sim:1"))
    with pytest.raises(ValueError, match="priority"):
        core.Stream("sim:0", 3)


def test_tensors_do_not_share_writes(sim):
    tensor = Tensor(RAMP, "sim:0")
    twin = tensor.to("sim:0")
    tensor.copy_from(-RAMP)
    np.testing.assert_array_equal([twin.numpy(), tensor.numpy()], [RAMP, -RAMP])
    with pytest.raises(ValueError, match=r"cannot copy float32\[3\]"):
        tensor.copy_from(RAMP[:3])


def test_freed_blocks_are_reused_and_given_back(sim):
    Tensor(RAMP, "sim:0")
    before = sim.counts("allocate")
    assert core.memory_stats("sim:0")["cached"] >= RAMP.nbytes
    Tensor(RAMP[:-9], "sim:0")
    assert sim.counts("allocate") == before
    sim.configure(f"memory={RAMP.nbytes + 200_000}")
    assert Tensor(RAMP[:300_000], "sim:0").shape == (300_000,)


def test_running_out_of_memory(sim, images):
    model = oarlock.load(DIGITS, place="sim:2")
    sim.configure("memory=1000000")
    with pytest.raises(MemoryError, match=r"(?s)out of device memory.*on sim:2.*in pd_op.conv2d"):
        model.run({"image": np.zeros((1000, 1, 8, 8), "f4")})
    assert_matches(model.run({"image": images}), EXPECTED)
    sim.configure("memory=1000")
    with pytest.raises(MemoryError, match=r"(?s)on sim:1.*conv2d"):
        oarlock.load(DIGITS, place="sim:1")


@pytest.mark.parametrize(
    ("settings", "blame"),
    [
        ("fail=pool2d", r"in pd_op\.pool2d \(op \d+"),
        ("fail=matmul,lazy", r"in pd_op\.matmul \(op \d+"),
        ("fail=pool2d,once", "one of the operators queued there: .*pool2d"),
        ("fail=d2h", "one of the operators queued there: .*memcpy_d2h"),
    ],
)
def test_a_failing_kernel(sim, images, settings, blame):
    model = oarlock.load(DIGITS, place="sim:2")
    sim.configure(settings)
    with pytest.raises(oarlock.Error, match=rf"(?s)C_FAILED.*on sim:2.*{blame}"):
        model.run({"image": images})
    sim.configure("")
    assert_matches(model.run({"image": images}), EXPECTED)


def test_an_absent_place_lists_the_others(sim):
    with pytest.raises(oarlock.UnavailableError, match=r"no place sim:4.*cpu, .*sim:0, sim:1, sim:2, sim:3"):
        oarlock.load(DIGITS, place="sim:4")


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_a_forked_child_is_refused_instead_of_hanging(sim, images):
    model = oarlock.load(DIGITS, place="sim:0")
    model.run({"image": images})

    def run():
        with pytest.raises(oarlock.Error, match="spawn"):
            model.run({"image": images})

    child = multiprocessing.get_context("fork").Process(target=run, daemon=True)
    child.start()
    child.join(60)
    assert child.exitcode == 0


def test_fallbacks_are_listed_and_can_be_forbidden(sim, command):
    environment = os.environ | {"CUSTOM_DEVICE_BLACK_LIST": "sigmoid, concat"}
    ops = json.loads(command("inspect", DETECTOR, "--place", "sim", "--json", env=environment))["ops"]
    assert {op["name"]: op["reason"] for op in ops if op["fallback"] and op["name"] != "transpose"} == {
        "nearest_interp": "sim:0 has no kernel for it",
        "concat": "it is in CUSTOM_DEVICE_BLACK_LIST",
        "sigmoid": "it is in CUSTOM_DEVICE_BLACK_LIST",
    }
    assert all(op["place"] == ("cpu" if op["fallback"] else "sim:0") for op in ops)
    assert (
        "sim:0 has no kernel for it" in command("inspect", DETECTOR, "--place", "sim").split("Fallbacks")[1]
    )
    assert "nearest_interp" in command("inspect", DETECTOR, "--place", "sim", "--no-fallback", status=1)


def test_the_profile_has_a_track_for_each_stream(sim, command, tmp_path):
    command("run", DIGITS, "--inputs", DIGITS / "inputs.npz", "--place", "sim:1", "--profile", "trace.json")
    events = json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
    tracks = {event["tid"]: event["args"]["name"] for event in events if event["ph"] == "M"}
    assert list(tracks.values()) == ["cpu", "sim:1 h2d", "sim:1 calc", "sim:1 d2h"]
    spans = [event for event in events if event["ph"] == "X"][1:]
    assert {tracks[span["tid"]] for span in spans if span["name"] == "conv2d"} == {"sim:1 calc"}
    assert [span["ts"] for span in spans] == sorted(span["ts"] for span in spans)


def test_places_are_values():
    places = [core.CPUPlace(), core.CUDAPinnedPlace(), core.CUDAPlace(1), core.XPUPlace(2), core.IPUPlace()]
    places.append(core.CustomPlace("npu", 3))
    assert list(map(str, places)) == ["cpu", "gpu_pinned", "gpu:1", "xpu:2", "ipu:0", "npu:3"]
    assert [place.is_accelerator() for place in places] == [False, False, True, True, True, True]
    assert (places[-1].get_device_type(), places[-1].get_device_id()) == ("npu", 3)
    assert isinstance(Tensor([1.0]).place, core.CPUPlace) and core.Place("gpu") == core.CUDAPlace(0)
    with pytest.raises(ValueError, match="not a place"):
        core.CUDAPlace(-1)
