"""Calls the functions of bindings.cu on PyTorch's tensors."""

import ctypes
import sys
from typing import Any

import torch
from torch import Tensor
from workloads import Workload


class Arguments(ctypes.Structure):
    _fields_ = (
        *((name, ctypes.c_char_p) for name in ["grouping", "reductions"]),
        *((name, ctypes.c_void_p) for name in ["stream", "x", "index", "gather", "weights"]),
        ("arrays", ctypes.POINTER(ctypes.c_void_p)),
        *((name, ctypes.c_void_p) for name in ["x_gradient", "weights_gradient"]),
        *(
            (name, ctypes.c_int64)
            for name in ["is_bfloat16", "rows_of_x", "rows", "width", "heads", "groups", "skipna"]
        ),
    )


def address(tensor: Tensor | None) -> int | None:
    return None if tensor is None else tensor.data_ptr()


def invoke(function: Any, *arguments: Any) -> None:
    function.restype = ctypes.c_char_p
    if failure := function(*arguments):
        sys.exit(f"{function.__name__}: {failure.decode()}")


def call(
    function: Any,
    workload: Workload,
    arrays: list[Tensor],
    x_gradient: Tensor | None = None,
    weights_gradient: Tensor | None = None,
    more: tuple[Any, ...] = (),
) -> None:
    """`arrays` are the upstreams if there is a gradient to write, and else the results."""
    x, gather, weights = workload.x, workload.gather, workload.weights
    arguments = Arguments(
        grouping=workload.grouping.encode(),
        reductions=workload.reductions.encode(),
        stream=torch.cuda.current_stream().cuda_stream,
        x=address(x),
        index=address(workload.index),
        gather=address(gather),
        weights=address(weights),
        arrays=(ctypes.c_void_p * len(arrays))(*map(address, arrays)),
        x_gradient=address(x_gradient),
        weights_gradient=address(weights_gradient),
        is_bfloat16=x.dtype == torch.bfloat16,
        rows_of_x=len(x),
        rows=len(x if gather is None else gather),
        width=x.shape[1],
        heads=1 if weights is None else weights.shape[1],
        groups=workload.groups,
        skipna=workload.skipna,
    )
    invoke(function, ctypes.byref(arguments), *more)


def pool(function: Any, workload: Workload) -> list[Tensor]:
    shape = (workload.groups, workload.x.shape[1])
    results = [workload.x.new_empty(shape) for _ in workload.reductions.split()]
    call(function, workload, results)
    return results
