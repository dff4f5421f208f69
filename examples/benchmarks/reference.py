"""A network as ONNX Runtime runs it: the judge of conversions and of reported points."""

from pathlib import Path

import numpy as np
import onnxruntime
from numpy.typing import ArrayLike, NDArray


class Reference:
    """A float32 network with one input and one output, called on one sample."""

    def __init__(self, path: Path) -> None:
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1
        options.log_severity_level = 3
        self._session = onnxruntime.InferenceSession(str(path), options)
        (spec,) = self._session.get_inputs()
        self.input_name: str = spec.name
        self.shape = tuple(size if isinstance(size, int) else 1 for size in spec.shape)

    def __call__(self, point: ArrayLike) -> NDArray[np.float64]:
        """Return the flat output for an input of any shape with the right size."""
        sample = np.asarray(point, dtype=np.float32).reshape(self.shape)
        (output,) = self._session.run(None, {self.input_name: sample})
        return np.asarray(output, dtype=np.float64).ravel()
