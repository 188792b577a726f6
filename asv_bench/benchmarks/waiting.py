"""A model's first answer in a new process, and its answers to inputs of sizes that it has not seen."""

import itertools
import os

import numpy as np

import nnops as nn

from . import architectures
from .overhead import EMPTY_CACHE

FIRST_ANSWER = "import numpy as np, nnops as nn; nn.load_model({!r})(np.ones((1, 3, 224, 224), np.float32))"


class Waiting:
    timeout = 300

    def setup_cache(self):
        paths = [os.path.abspath(name) for name in ("fixed.onnx", "open.onnx")]
        for path, side in zip(paths, (224, "side"), strict=True):
            with open(path, "wb") as file:
                file.write(architectures.mobilenet_v2(side=side).SerializeToString())
        exec(FIRST_ANSWER.format(paths[0]))  # fills the disk cache
        return paths

    def setup(self, paths):
        self.model, self.sides = nn.load_model(paths[1]), itertools.count(96)
        self.time_ten_new_sizes(paths)

    def timeraw_first_answer(self, paths):
        return FIRST_ANSWER.format(paths[0])

    def timeraw_first_answer_with_an_empty_cache(self, paths):
        return FIRST_ANSWER.format(paths[0]), EMPTY_CACHE

    def time_ten_new_sizes(self, paths):
        for side in itertools.islice(self.sides, 10):
            self.model(np.ones((1, 3, side, side), np.float32))

    time_ten_new_sizes.number, time_ten_new_sizes.repeat, time_ten_new_sizes.warmup_time = 1, 5, 0
