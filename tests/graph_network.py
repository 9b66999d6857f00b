"""One network with every layer and keyword that graphs need, and the same in NumPy."""

import keras
import numpy as np

import tf_partial_sum as tps
from tf_partial_sum.layers import AttentionPooling, EmbeddingBag, GroupBroadcast, GroupPooling

WITH_WEIGHTS = "embed", "bag", "attend", "readout", "head"


def draw(random, tokens, packed):
    """A padded batch has no gather, so there each node sends along one edge."""

    def numbers(more=0):
        return [random.integers(0, len(each), len(each) + more, np.int32) for each in tokens]

    parents = numbers()
    receivers = numbers(3) if packed else parents
    senders = numbers(3) if packed else [np.arange(len(each)) for each in tokens]
    return {"parents": parents, "receivers": receivers, "senders": senders, "tokens": tokens}


def batches(graphs, targets, size, packed):
    """All the graphs as one batch, and the arguments of `fit`."""
    if not packed:
        batch = {
            name: keras.utils.pad_sequences(graphs[name], padding="post", value=padding)
            for name, padding in (("receivers", -1), ("tokens", 0))
        }
        return batch, [batch, targets]
    offsets = dict.fromkeys(["parents", "receivers", "senders"], "tokens")
    [batch] = tps.pack(graphs, offsets=offsets).as_numpy_iterator()
    dataset = tps.pack(graphs, targets, offsets=offsets, batch_size=size, pad_multiple=16)
    return dict(batch), [dataset]


def make_layers(tokens, packed):
    return [
        keras.layers.Embedding(tokens, 4, "he_normal", mask_zero=not packed, name="embed"),
        EmbeddingBag(tokens, 4, "sum", embeddings_initializer="he_normal", name="bag"),
        GroupPooling("mean", mask_empty=False),
        AttentionPooling(num_heads=2, mask_empty=False, name="attend"),
        AttentionPooling(3, num_heads=2, name="readout"),
        GroupBroadcast(),
        keras.layers.Concatenate(),
        GroupPooling("sqrt_n"),
        keras.layers.Dense(1, name="head"),
    ]


def through(layers, inputs):
    embed, bag, mean, attend, readout, broadcast, join, total, head = layers
    nodes = embed(inputs["tokens"])
    edges, graphs = {"ids": inputs["receivers"], "like": nodes}, {}
    x = nodes + bag(inputs["tokens"], ids=inputs.get("parents", inputs["receivers"]), like=nodes)
    if "senders" in inputs:
        edges["gather"], graphs["lengths"] = inputs["senders"], inputs["tokens_lengths"]
    x = attend(x, query=mean(x, **edges), **edges)
    pooled, scores = readout(x, return_attention_scores=True, **graphs)
    joined = join([broadcast(pooled, like=nodes, **graphs), scores])
    return head(total(joined, weights=x[..., 0] + 4, **graphs))


def _attend(x, logits):
    shares = np.exp(logits) / np.exp(logits).sum(0)
    return (shares.repeat(2, 1) * x).sum(0), shares


def expected(graphs, embed, bag, attend, readout, head):
    outputs = []
    for parents, receivers, senders, tokens in zip(*graphs.values(), strict=True):
        x = embed[0][tokens].astype(np.float64)
        np.add.at(x, parents, bag[0][tokens])
        attended = np.zeros_like(x)
        for node in set(receivers):
            sent = x[senders[receivers == node]]
            logits = (sent * (sent.mean(0) @ attend[0])).reshape(-1, 2, 2).sum(-1) / np.sqrt(2)
            attended[node], _ = _attend(sent, logits)
        pooled, scores = _attend(attended, np.tanh(attended @ readout[0] + readout[1]) @ readout[2])
        weights = (attended[:, 0] + 4) / np.linalg.norm(attended[:, 0] + 4)
        outputs.append(np.concatenate([pooled * weights.sum(), weights @ scores]))
    return np.stack(outputs) @ head[0] + head[1]
