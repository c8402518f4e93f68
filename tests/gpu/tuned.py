"""Calls whose names in a version 1 tuning file are kept in samples/problems-v1.json."""

import numpy as np

import poolwright as pw

IMAGE = pw.TensorSpec((2, 9, 11, 4), "float32", "NHWC")
CODES = pw.TensorSpec((2, 4, 9, 11), "uint8", "NCHW", pw.Quant(0.5, 3))
BLEND = {"layout": "HWC", "overlap": "mean", "weights": np.ones((3, 3))}
TUNED = [
    (pw.Pool("max", 3, stride=2, padding=(1, 3), return_indices="image"), IMAGE),
    (pw.Pool("min", 2, dilation=2, return_indices="window", empty=0, ceil_mode=True), IMAGE),
    (pw.Pool("lp", "global", p=3, mean=True, nodata=np.nan, min_count=2), IMAGE),
    (pw.Pool("adaptive_avg", (4, 5), rounding="floor", out_quant=pw.Quant(2.0)), CODES),
    (pw.Im2Col(3, padding=1, groups=2), CODES),
    (pw.Im2Col((2, 3), stride=2, bias=True, channel_pad=1), IMAGE),
    (pw.Col2Im((5, 5, 2), 3, **BLEND), pw.TensorSpec((9, 18), "float16")),
]
