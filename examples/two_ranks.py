"""Each rank reads its share of the digits: `oarlock launch -n 2 -- python examples/two_ranks.py`."""

from pathlib import Path

import numpy as np
import oarlock

DIGITS = Path(__file__).with_name("digits")

group, images = oarlock.distributed.init(), np.load(DIGITS / "inputs.npz")["image"]
share = slice(group.rank, None, group.size)
digits = np.zeros(len(images), np.int64)
digits[share] = oarlock.load(DIGITS).run({"image": images[share]})[0].argmax(1)
group.all_reduce(digits)
print(*digits)
