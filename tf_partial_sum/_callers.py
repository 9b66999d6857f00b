"""What a trace is for. Neither Keras nor TensorFlow tells that, so this looks at the stack."""

import traceback


def _called_from(*functions: str) -> bool:
    return any(frame.f_code.co_name in functions for frame, _ in traceback.walk_stack(None))


def is_exporting() -> bool:
    return _called_from("export", "save")


def is_predicting() -> bool:
    return _called_from("predict_step")


def is_guessing_dtypes() -> bool:
    """To load a subclassed model, Keras traces it on float32 inputs and throws the trace away.

    An error there would leave the model with random weights.
    """
    return _called_from("build_from_config")
