"""What a call costs apart from its arithmetic: on tiny arrays, and the first time in a process."""

import numpy as np

import nnops as nn

FIRST_CONVOLUTION = """
import numpy as np, nnops as nn
nn.conv2d(np.ones((1, 56, 56, 64), np.float32), np.ones((64, 3, 3, 64), np.float32), padding=1)
"""
EMPTY_CACHE = "import os, tempfile; d = tempfile.TemporaryDirectory(); os.environ['NNOPS_CACHE_DIR'] = d.name"


class TinyCalls:
    def setup(self):
        self.x, self.w = nn.ones((1, 4, 4, 8), dtype=np.float32), nn.ones((8, 3, 3, 8), dtype=np.float32)
        self.layer = nn.Conv2d(self.w)
        self.time_layer()
        self.time_function()

    def time_layer(self):
        self.layer(self.x)

    def time_function(self):
        nn.conv2d(self.x, self.w)

    def time_add(self):
        self.x + self.x


class StartUp:
    timeout = 120

    def setup(self):
        exec(FIRST_CONVOLUTION)  # fills the disk cache

    def timeraw_import(self):
        return "import nnops"

    def timeraw_first_convolution(self):
        return FIRST_CONVOLUTION

    def timeraw_first_convolution_with_an_empty_cache(self):
        return FIRST_CONVOLUTION, EMPTY_CACHE
