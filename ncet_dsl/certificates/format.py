"""What a certificate holds, and its file. docs/reference/certificates.md describes both."""

import io
import re
import zlib
from dataclasses import dataclass, field, fields
from math import prod
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ncet_dsl.arrays import Array
from ncet_dsl.errors import CertificateError
from ncet_dsl.files import FilePath, as_path, atomic_writer

VERSION = 1
MOST_BYTES = 1 << 30
"""The limit on a file, and on its content once that is decompressed."""
MOST_GOALS = 1024
"""The limit on the goals of one stage."""

_SIGNATURE = b"ncet-dsl certificate "


def _stored(dtype: str, rank: int) -> dict[str, Any]:
    return {"dtype": dtype, "rank": rank}


@dataclass(frozen=True, eq=False)
class Stage:
    """Some goals, and trees of splits in which each is closed on every path from its root.

    Attributes:
        goals: Numbers of cases of the claim. With `limits`, they are the sides of units.
        limits: Empty, or the bound that is claimed for each goal.
        roots: The node at which each goal starts.
        variables: The variable that each node splits, or 0 for a leaf.
        points: Where each node splits it.
        children: The node for the part below the point. The next one is for the part above.
        refreshed_nodes: The nodes at which the units are bounded again.
        refresh_slopes: For each of those, a packed bit for each unit: the slope of its lower line.
        closed_nodes: For each closure, its node.
        closed_goals: For each closure, its position in `goals`.
        weights: For each closure, the multiplier of each row of its goal.
        slopes: For each closure, the slope of each unit's lower line.
        shifts: For each closure, the multiplier of each unit's split.
    """

    goals: NDArray[Any] = field(metadata=_stored("<i4", 1))
    limits: Array = field(metadata=_stored("<f8", 1))
    roots: NDArray[Any] = field(metadata=_stored("<i4", 1))
    variables: NDArray[Any] = field(metadata=_stored("<i4", 1))
    points: Array = field(metadata=_stored("<f8", 1))
    children: NDArray[Any] = field(metadata=_stored("<i4", 1))
    refreshed_nodes: NDArray[Any] = field(metadata=_stored("<i4", 1))
    refresh_slopes: NDArray[Any] = field(metadata=_stored("u1", 2))
    closed_nodes: NDArray[Any] = field(metadata=_stored("<i4", 1))
    closed_goals: NDArray[Any] = field(metadata=_stored("<i4", 1))
    weights: Array = field(metadata=_stored("<f8", 2))
    slopes: NDArray[Any] = field(metadata=_stored("<f4", 2))
    shifts: NDArray[Any] = field(metadata=_stored("<f4", 2))

    def __post_init__(self) -> None:
        for own in fields(self):
            object.__setattr__(self, own.name, _frozen(getattr(self, own.name), **own.metadata))
        nodes, goals, closures = len(self.variables), len(self.goals), len(self.closed_nodes)
        if goals > MOST_GOALS:
            raise CertificateError(f"a stage has {goals:,} goals, and the limit is {MOST_GOALS:,}")
        per_closure = self.closed_goals, self.weights, self.slopes, self.shifts
        if not (
            len(self.roots) == goals > 0
            and len(self.limits) in (0, goals)
            and len(self.points) == len(self.children) == nodes
            and len(self.refreshed_nodes) == len(self.refresh_slopes)
            and all(len(own) == closures for own in per_closure)
        ):
            raise CertificateError("the arrays of a stage differ in length")
        firsts = self.children[self.variables > 0].astype(np.int64)
        reached = np.concatenate([np.unique(self.roots), firsts, firsts + 1])
        named = np.concatenate([reached, self.refreshed_nodes, self.closed_nodes])
        if min(named.min(), self.goals.min(), self.closed_goals.min(initial=0)) < 0 or (
            named.max() >= nodes or self.closed_goals.max(initial=0) >= goals
        ):
            raise CertificateError("a stage names a node or a goal that it does not have")
        if len(np.unique(reached)) < len(reached):
            raise CertificateError("the splits of a stage do not form trees")


def _frozen(values: Any, dtype: str, rank: int) -> NDArray[Any]:
    array = np.array(values, dtype=dtype)
    if array.ndim != rank or not np.isfinite(array).all():
        raise CertificateError("an array has the wrong number of axes, or a number is not finite")
    array.setflags(write=False)
    return array


@dataclass(frozen=True, eq=False, repr=False)
class Certificate:
    """A proof that `check_certificate` can follow. It names neither a network nor a claim.

    Attributes:
        proofs: If the claim holds, the stages of the proof for each of its boxes.
        point: If it is violated, the flat input that shows it. Otherwise None.
    """

    proofs: tuple[tuple[Stage, ...], ...] = ()
    point: Array | None = None

    def __post_init__(self) -> None:
        object.__setattr__(self, "proofs", tuple(map(tuple, self.proofs)))
        if self.point is not None:
            object.__setattr__(self, "point", _frozen(self.point, "<f8", 1))

    def __repr__(self) -> str:
        if self.point is not None:
            return f"<Certificate: a point of {len(self.point)} inputs>"
        stages = [stage for proof in self.proofs for stage in proof]
        splits = sum(np.count_nonzero(stage.variables) for stage in stages)
        bounds = sum(len(stage.closed_nodes) for stage in stages)
        return f"<Certificate: {splits:,} splits, {bounds:,} sets of multipliers>"

    def save(self, path: FilePath) -> None:
        """Write the certificate to a file. A failure leaves an older file whole."""
        counts = np.array([len(proof) for proof in self.proofs], dtype="<i4")
        arrays = [np.empty(0) if self.point is None else self.point, counts]
        arrays += [own for proof in self.proofs for stage in proof for own in vars(stage).values()]
        stream = zlib.compressobj(3)
        with atomic_writer(path) as file:
            file.write(b"%s%d\n" % (_SIGNATURE, VERSION))
            for array in arrays:
                file.write(
                    stream.compress(np.array(array.shape, "<u4").tobytes() + array.tobytes())
                )
            file.write(stream.flush())

    @classmethod
    def load(cls, path: FilePath) -> "Certificate":
        """Read a file, without checking its proof. Raises `CertificateError` for a bad one."""
        try:
            content = io.BytesIO(_content(path))
            point, counts = _read(content, "<f8", 1), _read(content, "<i4", 1)
            proofs = tuple(tuple(_read_stage(content) for _ in range(count)) for count in counts)
            if content.read(1) or (counts < 0).any() or (len(point) and len(counts)):
                raise CertificateError("it is damaged: its parts do not add up")
            return cls(proofs, point if len(point) else None)
        except (CertificateError, OSError) as error:
            reason = getattr(error, "strerror", None) or error
            raise CertificateError(f"cannot read {path}: {reason}") from None


def _content(path: FilePath) -> bytes:
    too_large = CertificateError(f"it is larger than the limit of {MOST_BYTES:,} bytes")
    if as_path(path).stat().st_size > MOST_BYTES:
        raise too_large
    with as_path(path).open("rb") as file:
        if not (first := re.fullmatch(_SIGNATURE + rb"(\d+)\n", file.readline(40))):
            raise CertificateError("it is not a certificate, or was changed as text")
        if int(first[1]) != VERSION:
            raise CertificateError(
                f"it has format version {int(first[1])}, and this release reads {VERSION}. "
                "Upgrade ncet-dsl to read a newer one."
            )
        stream = zlib.decompressobj()
        try:
            content = stream.decompress(file.read(), MOST_BYTES + 1)
        except zlib.error as error:
            raise CertificateError(f"it is damaged ({error})") from None
    if len(content) > MOST_BYTES:
        raise too_large
    if not stream.eof or stream.unused_data:
        raise CertificateError("it is damaged: it is cut short, or goes on after its end")
    return content


def _read_stage(content: io.BytesIO) -> Stage:
    return Stage(*(_read(content, **own.metadata) for own in fields(Stage)))


def _read(content: io.BytesIO, dtype: str, rank: int) -> NDArray[Any]:
    shape = np.frombuffer(_exactly(content, 4 * rank), "<u4").tolist()
    data = _exactly(content, prod(shape) * np.dtype(dtype).itemsize)
    return np.frombuffer(data, dtype).reshape(shape)


def _exactly(content: io.BytesIO, size: int) -> bytes:
    if len(data := content.read(min(size, MOST_BYTES))) < size:
        raise CertificateError("it is damaged: an array is cut short")
    return data
