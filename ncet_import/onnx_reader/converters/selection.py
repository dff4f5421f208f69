"""Where."""

from ncet_dsl.errors import ExactnessContractError
from ncet_import.onnx_reader.call import Call, converts
from ncet_import.onnx_reader.values import Value


@converts("Where")
def where(call: Call) -> Value:
    if call.x.is_variable:
        raise ExactnessContractError("x")
    return call.x
