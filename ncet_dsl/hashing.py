"""Hashes of plain values and arrays that are the same in every process."""

import hashlib

import numpy as np


def digest(*parts: object) -> str:
    """The SHA-256, in hexadecimal, of numbers, strings, arrays, and collections of them."""
    return hashlib.sha256(ascii(_plain(parts)).encode()).hexdigest()


def _plain(value: object) -> object:
    if isinstance(value, np.ndarray) and value.dtype.kind in "biuf":
        numbers = np.ascontiguousarray(value, dtype="<f8")
        return value.shape, hashlib.sha256(numbers.reshape(-1).data).hexdigest()
    if isinstance(value, dict):
        return {key: _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return (list if isinstance(value, list) else tuple)(map(_plain, value))
    return value.tolist() if hasattr(value, "tolist") else value
