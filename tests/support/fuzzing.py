"""Seeded damage to files. Set FUZZ_SCALE=50 for a long run."""

import os
import random


def seeds(count):
    """A generator of random numbers for each round."""
    return (random.Random(seed) for seed in range(count * int(os.environ.get("FUZZ_SCALE", 1))))


def damaged(rng, sequence, pieces):
    """The bytes, text or list with a few spans dropped, doubled, cut off or replaced."""
    for _ in range(rng.choice([1, 1, 2, 4])):
        start = rng.randrange(len(sequence) + 1)
        stop = start + rng.choice([0, 1, 1, 1, 2, 8])
        if rng.random() < 0.05:
            sequence = sequence[:start]
            continue
        piece = rng.choice([sequence[:0], sequence[start:stop] * 2, *rng.choices(pieces, k=4)])
        sequence = sequence[:start] + piece + sequence[stop:]
    return sequence


def damaged_bytes(rng, data):
    """Mostly changed in place, since a shift only ever breaks a binary format's offsets."""
    if rng.random() < 0.2:
        return damaged(rng, data, [b"\0", b"\xff" * 8])
    changed = bytearray(data)
    for _ in range(rng.choice([1, 1, 3])):
        changed[rng.randrange(len(data))] = rng.choice([0, 1, 127, 255, rng.randrange(256)])
    return bytes(changed)
