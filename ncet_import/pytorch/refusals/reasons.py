"""Why operations are refused, and what to do instead."""

from ncet_dsl.errors import (
    ExactnessContractError,
    GraphCaptureError,
    NCETError,
    UnsupportedOperatorError,
)

_INSTEAD = "relu, maximum, minimum or clamp"
_GIVES_INDICES = frozenset({"argmax", "argmin", "argsort", "mode", "histc", "searchsorted"})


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


def chosen_index() -> NCETError:
    return ExactnessContractError(
        "its result is an index that depends on an input. Return the values before it, such as "
        "the scores before an argmax, and state the choice in the property."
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
    if name in _GIVES_INDICES:
        return chosen_index()
    if name.startswith("quantize_"):
        return UnsupportedOperatorError(
            "quantised tensors are not. Import the fake-quantised model from before convert(), or "
            "export this one to ONNX."
        )
    return UnsupportedOperatorError(
        f"there is no converter for {name}. Write it with other operators, or add one with "
        "ncet_import.register_torch_converter."
    )


def observer() -> NCETError:
    return GraphCaptureError(
        "its observer updates the quantisation from each input, so one call affects the next. Call "
        "model.apply(torch.ao.quantization.disable_observer)."
    )
