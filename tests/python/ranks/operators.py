"""A rank that checks each collective operator, in both formats, in place and not."""

import itertools
import json
import sys
import tempfile
from pathlib import Path

import numpy as np
import oarlock

world = oarlock.distributed.init(timeout=30)
# The ring's numbering is the reverse of the job's, so a program that ignored `ring_id` would fail.
ring = world.subgroup(range(world.size)[::-1], ring_id=3)
rank, size = ring.rank, ring.size
everyone = np.random.default_rng(0).integers(1, 5, (size, size, size * 2)).astype("f4")
mine, split = everyone[rank], {"rank": rank, "nranks": size}


def field(number, value):
    if isinstance(value, int):
        return bytes([number << 3, value])
    value = value.encode() if isinstance(value, str) else b"".join(value)
    return bytes([number << 3 | 2, len(value) & 127 | 128, len(value) >> 7]) + value


def legacy(ops):
    def attribute(name, value):
        if isinstance(value, list):
            return field(4, [field(1, name), field(2, 3), *(field(6, item) for item in value)])
        kind, slot = {int: (0, 3), str: (2, 5), bool: (6, 10)}[type(value)]
        return field(4, [field(1, name), field(2, kind), field(slot, value)])

    def op(name, source, target, attributes):
        names = {"data": (None, "out"), "shadow_output": ("x", None)}.get(name, ("X", "Out"))
        slots = [field(n + 1, [field(1, names[n]), field(2, v)]) for n, v in enumerate([source, target]) if v]
        return field(4, [field(3, name), *slots, *itertools.starmap(attribute, attributes.items())])

    matrix = field(2, [field(1, 7), field(3, [field(1, [field(1, 5), field(2, size), field(2, size * 2)])])])
    variables = [field(3, [field(1, name), matrix]) for name in "xyz"]
    ops = [("data", None, "x", {}), *ops, ("shadow_output", "z", None, {"name": "z"})]
    return field(1, [field(1, 0), *variables, *itertools.starmap(op, ops)])


def pir(ops):
    matrix = {"#": "0.t_dtensor", "D": [{"#": "0.t_f32"}, [-1, -1], "NCHW", [], 0]}
    ids, made = {}, []
    ops = [("data", None, "x", {"name": "x"}), *ops, ("fetch", "z", "out", {"name": "z", "col": 0})]
    for number, (name, source, target, attributes) in enumerate(ops, 1):
        made.append(
            {
                "#": f"1.{name}{'_' * (source == target)}",
                "I": [{"%": ids[source]}] if source else [],
                "O": [{"%": number, "TT": matrix}] if target else [],
                "A": [{"N": name, "AT": {"D": value}} for name, value in attributes.items()],
            }
        )
        ids[target] = number
    program = {"regions": [{"blocks": [{"ops": made}]}]}
    return json.dumps({"base_code": {"magic": "pir", "version": 4}, "program": program}).encode()


def check(write, name, source, target, attributes, want):
    """The calculation stream makes the operand, and uses the result."""
    collective = (name, source, target, {"ring_id": 3, **attributes})
    with tempfile.NamedTemporaryFile() as file:
        Path(file.name).write_bytes(
            write([("abs", "x", "y", {}), collective, ("relu", target or "y", "z", {})])
        )
        (got,) = oarlock.load(file.name, place=sys.argv[1]).run({"x": -mine})
    np.testing.assert_array_equal(got, want, err_msg=name, strict=True)


CASES = [
    ("mp_allreduce_sum", {}, everyone.sum(0)),
    ("c_identity c_wait_compute c_wait_comm barrier c_sync_comm_stream", {}, mine),
    ("c_concat", split, np.concatenate(everyone, -1)),
    ("c_split", split, np.split(mine, size, -1)[rank]),
    ("c_allgather all_gather", {"nranks": size}, np.concatenate(everyone)),
    ("c_reducescatter reduce_scatter", {"nranks": size}, everyone.sum(0)[[rank]]),
    ("c_broadcast broadcast", {"root": 1}, everyone[1]),
    ("c_scatter", {"root": 1, "nranks": size}, everyone[1, [rank]]),
    ("alltoall all_to_all", {}, everyone[:, rank]),
]
for code, op in enumerate(["sum", "max", "min", "prod"]):
    total = getattr(everyone, op)(0)
    CASES += [
        (f"c_allreduce_{op}", {}, total),
        ("all_reduce", {"reduce_type": code}, total),
        (f"c_reduce_{op}", {"root_id": 1}, total if rank == 1 else mine),
        ("reduce", {"root_id": 1, "reduce_type": code}, total if rank == 1 else mine),
    ]

for write, target, on_calculation in itertools.product([legacy, pir], "xy", [False, True]):
    for names, attributes, want in CASES:
        for name in names.split():
            stream = {} if "sync" in name else {"use_calc_stream": on_calculation}
            check(write, name, "y", target, attributes | stream, want)
    transfer = {"use_calc_stream": on_calculation, "dynamic_shape": target == "x"}
    if rank == 0:
        check(write, "send_v2", "y", None, {"peer": 1, **transfer}, mine)
    if rank == 1:
        check(
            write,
            "recv_v2",
            None,
            target,
            {"peer": 0, "out_shape": list(mine.shape), **transfer},
            everyone[0],
        )
print("checked over", world.transport)
