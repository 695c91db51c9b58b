"""A process prepares batches, and another runs the model on them where they lie."""

import multiprocessing
from multiprocessing.connection import Connection
from pathlib import Path

import numpy as np
import oarlock

DIGITS = Path(__file__).with_name("digits")


def prepare(pipe: Connection) -> None:
    for batch in np.split(np.load(DIGITS / "inputs.npz")["image"], 2):
        pipe.send(oarlock.Tensor(batch.clip(0, 1)))
    pipe.send(None)
    # A sender must live until its tensors have been opened.
    pipe.recv()


if __name__ == "__main__":
    pipe, theirs = multiprocessing.Pipe()
    worker = multiprocessing.get_context("spawn").Process(target=prepare, args=(theirs,), daemon=True)
    worker.start()
    model = oarlock.load(DIGITS)
    while (batch := pipe.recv()) is not None:
        print(*model.run({"image": batch})[0].argmax(1))
    pipe.send("done")
    worker.join()
