"""Attention and message passing over a graph, forward and backward, beside PyTorch's own ops.

Both sides run eagerly under PyTorch's autograd, and share its dense layers.
"""

import ctypes
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import torch
from calls import call, pool
from measuring import agree, milliseconds
from torch import Tensor
from workloads import Workload


@dataclass
class Graph:
    nodes: int
    senders: Tensor
    receivers: Tensor


class Stock:
    """Rows are [count, heads * features], and weights [edges, heads]."""

    def __init__(self, graph: Graph) -> None:
        self.graph = graph

    def total(self, rows: Tensor) -> Tensor:
        zeros = rows.new_zeros(self.graph.nodes, rows.shape[1])
        return zeros.index_add(0, self.graph.receivers, rows)

    def mean(self, nodes: Tensor) -> Tensor:
        counts = self.total(nodes.new_ones(len(self.graph.senders), 1))
        return self.total(nodes.index_select(0, self.graph.senders)) / counts.clamp(min=1)

    def dot(self, queries: Tensor, keys: Tensor, heads: int) -> Tensor:
        graph = self.graph
        products = queries.index_select(0, graph.receivers) * keys.index_select(0, graph.senders)
        return products.unflatten(1, (heads, -1)).sum(2)

    def attend(self, values: Tensor, logits: Tensor, of_senders: bool) -> Tensor:
        graph = self.graph
        levels = logits.new_zeros(graph.nodes, logits.shape[1]).scatter_reduce(
            0,
            graph.receivers[:, None].expand_as(logits),
            logits.detach(),
            "amax",
            include_self=False,
        )
        shares = (logits - levels.index_select(0, graph.receivers)).exp()
        shares = shares / self.total(shares).index_select(0, graph.receivers)
        rows = values.index_select(0, graph.senders) if of_senders else values
        return self.total((rows.unflatten(1, (logits.shape[1], -1)) * shares[..., None]).flatten(1))


class Pool(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, run: Any, workload: Workload, x: Tensor, weights: Any) -> Tensor:
        context.run, context.workload = run, workload
        return pool(run, workload)[0]

    @staticmethod
    def backward(context: Any, upstream: Tensor) -> tuple[Tensor | None, ...]:
        x, weights = context.workload.x, context.workload.weights
        gradients = torch.empty_like(x), None if weights is None else torch.empty_like(weights)
        call(context.run, context.workload, [upstream.contiguous()], *gradients)
        return None, None, *gradients


class Dot(torch.autograd.Function):
    """The gradient of the weights of a sum, whose upstream is the queries."""

    @staticmethod
    def forward(context: Any, fused: "Fused", queries: Tensor, keys: Tensor, heads: int) -> Tensor:
        context.fused = fused
        context.save_for_backward(queries, keys)
        dots = keys.new_empty(len(fused.graph.senders), heads)
        call(fused.run, fused.workload("sum", keys, dots), [queries], None, dots)
        return dots

    @staticmethod
    def backward(context: Any, upstream: Tensor) -> tuple[Tensor | None, ...]:
        fused, (queries, keys) = context.fused, context.saved_tensors
        workload = fused.workload("sum", keys, upstream.contiguous())
        call(fused.run, workload, [queries], of_keys := torch.empty_like(keys))
        return None, pool(fused.run, workload)[0], of_keys, None


class Fused:
    """The methods of Stock, on our kernels."""

    def __init__(self, graph: Graph, library: ctypes.CDLL) -> None:
        self.graph, self.run = graph, library.tps_run

    def workload(
        self, reduction: str, x: Tensor, weights: Tensor | None, of_senders: bool = True
    ) -> Workload:
        graph = self.graph
        gather = graph.senders if of_senders else None
        return Workload("graph", reduction, x, graph.nodes, "ids", graph.receivers, gather, weights)

    def mean(self, nodes: Tensor) -> Tensor:
        return Pool.apply(self.run, self.workload("mean", nodes, None), nodes, None)

    def dot(self, queries: Tensor, keys: Tensor, heads: int) -> Tensor:
        return Dot.apply(self, queries, keys, heads)

    def attend(self, values: Tensor, logits: Tensor, of_senders: bool) -> Tensor:
        workload = self.workload("attention", values, logits, of_senders)
        return Pool.apply(self.run, workload, values, logits)


Ops = Stock | Fused
# It takes the ops, and then the tensors that get gradients.
Model = Callable[..., Tensor]


def over_edges(ops: Ops, values: Tensor, logits: Tensor) -> Tensor:
    return ops.attend(values, logits, of_senders=False)


def with_dot(ops: Ops, queries: Tensor, keys: Tensor, values: Tensor) -> Tensor:
    return ops.attend(values, ops.dot(queries, keys, heads=4), of_senders=True)


def attention_network(ops: Ops, nodes: Tensor, layers: Tensor) -> Tensor:
    for kernels in layers:
        nodes = with_dot(ops, *(nodes @ kernel for kernel in kernels)).tanh()
    return nodes


def mean_network(ops: Ops, nodes: Tensor, layers: Tensor) -> Tensor:
    for kernel in layers:
        nodes = ops.mean(nodes @ kernel).tanh()
    return nodes


def models(nodes: int, edges: int) -> Iterator[tuple[str, Model, list[Tensor]]]:
    randn = torch.randn
    yield "attention, 4 heads of 16", over_edges, [randn(edges, 64), randn(edges, 4)]
    yield "attention, 3 heads of 20", over_edges, [randn(edges, 60), randn(edges, 3)]
    yield "attention for each feature", over_edges, [randn(edges, 64), randn(edges, 64)]
    yield "attention with dot", with_dot, [randn(nodes, 64) / 2 for _ in range(3)]
    yield "2 layers of attention", attention_network, [randn(nodes, 64), randn(2, 3, 64, 64) / 16]
    yield "2 layers of means", mean_network, [randn(nodes, 64), randn(2, 64, 64) / 8]


def compare(name: str, model: Model, inputs: list[Tensor], ours: Fused, stock: Stock) -> bool:
    upstream = torch.randn_like(model(ours, *inputs))

    def with_gradients(ops: Ops) -> list[Tensor]:
        sources = [tensor.detach().requires_grad_() for tensor in inputs]
        result = model(ops, *sources)
        return [result.detach(), *torch.autograd.grad(result, sources, upstream)]

    def times(ops: Ops) -> tuple[float, float]:
        return milliseconds(lambda: model(ops, *inputs)), milliseconds(lambda: with_gradients(ops))

    agrees = agree(with_gradients(ours), with_gradients(stock))
    (forward, both), (their_forward, their_both) = times(ours), times(stock)
    print(f"{name}\n  {'tf_partial_sum':24}{forward:10.3f}{'':9}{both:10.3f}")
    line = f"{their_forward:10.3f}{their_forward / forward:8.1f}x"
    line += f"{their_both:10.3f}{their_both / both:8.1f}x"
    print(f"  {'index_add':24}{line}{'' if agrees else '  DIFFERS'}", flush=True)
    return agrees


def compare_all(library: ctypes.CDLL, scale: float) -> list[bool]:
    """Prints each model's lines, and returns whether PyTorch agreed."""
    torch.manual_seed(0)
    nodes, edges = int(20_000 * scale), int(400_000 * scale)
    graph = Graph(nodes, torch.randint(nodes, [edges]), torch.randint(nodes, [edges]))
    verdicts = []
    for name, model, inputs in models(nodes, edges):
        torch.cuda.empty_cache()
        verdicts.append(compare(name, model, inputs, Fused(graph, library), Stock(graph)))
    return verdicts
