"""Why operations are refused, and what to do instead."""

from ncet_dsl.errors import (
    ExactnessContractError,
    GraphCaptureError,
    NCETError,
    UnsupportedOperatorError,
)

_INSTEAD = "relu, maximum, minimum or clamp"
_DISCONTINUOUS = frozenset(
    """argmax argmin argsort round floor ceil trunc frac floor_divide remainder fmod any all
    count_nonzero signbit bucketize searchsorted histc mode isin quantize_per_tensor
    quantize_per_channel fake_quantize_per_tensor_affine_cachemask
    fake_quantize_per_channel_affine_cachemask _fused_moving_avg_obs_fq_helper
    _fake_quantize_per_tensor_affine_cachemask_tensor_qparams""".split()  # noqa: SIM905
)


def control_flow() -> NCETError:
    return GraphCaptureError(
        "it reads a value that depends on an input out of its tensor, so Python can branch on it "
        f"or freeze it. Keep it a tensor, and write choices with {_INSTEAD}."
    )


def shared_memory() -> NCETError:
    return GraphCaptureError(
        "it writes a value that depends on an input into memory that NumPy shares, where Python "
        "can branch on it or freeze it. Make the target with torch, or clone it first."
    )


def dynamic_shape() -> NCETError:
    return GraphCaptureError(
        "the size of its result depends on an input. Use a constant mask, or keep the shape: "
        "write y[mask] = x[mask] as y = torch.where(mask, x, y)."
    )


def random() -> NCETError:
    return ExactnessContractError(
        "it is random. Call .eval() on the model, pass training=self.training to F.dropout, and "
        "make any noise an input."
    )


def jumps() -> NCETError:
    return ExactnessContractError(
        "its result jumps as the input moves. Return the values before it, such as the scores "
        "before an argmax, and state the choice in the property."
    )


def rounding(dtype: str) -> NCETError:
    return ExactnessContractError(
        f"it rounds to {dtype}, which is coarser than the inputs. Remove the cast, or pass "
        f"dtype={dtype} to accept that precision for the whole model."
    )


def wrapping(dtype: str) -> NCETError:
    return ExactnessContractError(
        f"it computes in {dtype}, which wraps around. Convert its operands to floating point first."
    )


def unproven() -> NCETError:
    return ExactnessContractError(
        "a comparison jumps, and the branches that it chooses between do not provably agree at "
        f"the switch. Write the choice with {_INSTEAD}."
    )


def dependent_index() -> NCETError:
    return ExactnessContractError(
        f"its index depends on an input. Make it a constant, or choose with {_INSTEAD}."
    )


def failed(error: Exception) -> NCETError:
    return UnsupportedOperatorError(
        f"its converter does not take these arguments ({type(error).__name__}: {error})."
    )


def missing(name: str) -> NCETError:
    """The reason for an operator that has no converter."""
    if name in _DISCONTINUOUS:
        return jumps()
    return UnsupportedOperatorError(
        f"there is no converter for {name}. Write it with other operators, or add one with "
        "ncet_import.register_torch_converter."
    )
