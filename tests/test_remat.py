"""A model gives the same results and gradients under `keras.RematScope`."""

import keras
import numpy as np
import pytest

import tf_partial_sum as tps

pytestmark = pytest.mark.parametrize(
    "scope", [{"mode": "full"}, {"mode": "larger_than", "output_size_threshold": 0}], ids=str
)


def test_an_output_keeps_its_mask(scope):
    with keras.RematScope(**scope):
        x, spans = keras.Input((4, 1)), keras.Input((3, 2), dtype="int32")
        means = tps.layers.GroupPooling()(x, ranges=spans)
    model = keras.Model([x, spans], keras.layers.GlobalAveragePooling1D()(means))
    inputs = [np.float32([[[2], [4], [6], [8]]]), np.int32([[[0, 2], [2, 4], [0, 0]]])]
    assert model(inputs).numpy().tolist() == model.predict(inputs, verbose=0).tolist() == [[5]]


@pytest.mark.parametrize(
    "make",
    [
        lambda: [tps.layers.EmbeddingBag(5, 2, mask_zero=True)],
        lambda: [keras.layers.Embedding(5, 2, mask_zero=True), tps.layers.AttentionPooling(3)],
        lambda: [
            keras.layers.Embedding(5, 2, mask_zero=True),
            tps.layers.GroupSoftmax(),
            tps.layers.GroupPooling("min"),
        ],
    ],
    ids=["bag", "attention", "softmax"],
)
def test_predict_and_training(scope, make):
    tokens, results = np.int32([[1, 2, 0], [3, 0, 0]]), []
    for given in ({"mode": None}, scope):
        keras.utils.set_random_seed(1)
        with keras.RematScope(**given):
            layers = make()
        model = keras.Sequential([keras.Input((3,), dtype="int32"), *layers])
        model.compile("sgd", "mse")
        model.train_on_batch(tokens, np.ones((2, 2)))
        results.append(model.predict(tokens, verbose=0))
    np.testing.assert_allclose(*results, 1e-5)
