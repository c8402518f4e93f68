"""Exports the MobileNet of ../mobilenet_int8.py for one CPU, or runs it in Python to compare with.

python export.py build/cortex-a53 cortex-a53    # mobilenet.o and mobilenet.h
python export.py build                          # image.raw and logits.raw
"""

import sys
from pathlib import Path

import numpy as np

import poolwright as pw

sys.path.append(str(Path(__file__).parents[1]))
import mobilenet_int8 as network

folder, *target = sys.argv[1:]
if target:
    plans = network.configure(network.operators(), target=target[0])
    pw.export({f"layer{n}": plan for n, plan in enumerate(plans)}, f"{folder}/mobilenet")
else:
    image = np.random.default_rng(1).integers(-128, 128, network.INPUT.shape, "int8")
    Path(folder).mkdir(parents=True, exist_ok=True)
    image.tofile(f"{folder}/image.raw")
    network.run(network.configure(network.operators()), image).tofile(f"{folder}/logits.raw")
