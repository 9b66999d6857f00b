"""Trains one model with all four layers. test_distribute.py runs it under each strategy.

Usage: distributed_training.py mirrored|workers RESULTS.npz
"""

import sys
import warnings

import keras
import numpy as np
import tensorflow as tf

import tf_partial_sum as tps

SEQUENCES, BATCH, EPOCHS = 32, 8, 2


def examples():
    random = np.random.default_rng(0)
    sequences = [random.integers(0, 20, random.integers(1, 9)) for _ in range(SEQUENCES)]
    return sequences, random.normal(size=(SEQUENCES, 1)).astype(np.float32)


def build_model(front=()):
    """With `front=(None,)` the inputs have a leading axis of packs."""
    keras.utils.set_random_seed(0)
    tokens = keras.Input(front, dtype="int32", name="values")
    lengths = keras.Input(front, dtype="int32", name="lengths")
    rows = keras.layers.Embedding(20, 4, embeddings_initializer="glorot_uniform")(tokens)
    shares = tps.layers.GroupSoftmax()(rows, lengths=lengths)
    features = [
        tps.layers.EmbeddingBag(20, 4)(tokens, lengths=lengths),
        tps.layers.AttentionPooling(3)(rows, lengths=lengths),
        tps.layers.GroupPooling(["max", "std"])(shares, lengths=lengths),
    ]
    outputs = keras.layers.Dense(1)(keras.layers.Concatenate()(features))
    model = keras.Model({"lengths": lengths, "values": tokens}, outputs)
    model.compile(keras.optimizers.SGD(0.1), "mse")
    return model


def flat_weights(model):
    return np.concatenate([weights.ravel() for weights in model.get_weights()])


def fit(model, dataset):
    model.fit(dataset, epochs=EPOCHS, shuffle=False, verbose=0)
    return flat_weights(model)


def on_one_device():
    return fit(build_model(), tps.pack(*examples(), batch_size=BATCH))


def stacked_packs(strategy):
    replicas = strategy.num_replicas_in_sync
    return tps.pack(*examples(), batch_size=BATCH // replicas).padded_batch(replicas)


def pack_for_each_replica(strategy, pad_multiple=None):
    def packs(context):
        size = context.get_per_replica_batch_size(BATCH)
        dataset = tps.pack(*examples(), batch_size=size, pad_multiple=pad_multiple)
        return dataset.shard(context.num_input_pipelines, context.input_pipeline_id)

    return strategy.distribute_datasets_from_function(packs)


def own_loop(strategy, model, dataset):
    def step(inputs, targets):
        with tf.GradientTape() as tape:
            errors = keras.losses.mean_squared_error(targets, model(inputs, training=True))
            loss = tf.nn.compute_average_loss(tf.reshape(errors, [-1]), global_batch_size=BATCH)
        model.optimizer.apply(tape.gradient(loss, model.trainable_weights), model.trainable_weights)

    run = tf.function(lambda batch: strategy.run(step, batch), reduce_retracing=True)
    for _ in range(EPOCHS):
        for batch in dataset:
            run(batch)
    return flat_weights(model)


def sparse_steps(strategy, kind, **options):
    """The replicas share some rows, and each step leaves out some that an earlier one moved."""
    with strategy.scope():
        table = np.linspace(-1, 1, 40).reshape(20, 2)
        bag = tps.layers.EmbeddingBag(20, 2, weights=table, sparse=True)
        optimizer = kind(0.1, **options)
        optimizer.build(bag.weights)

    def step(tokens):
        own = tf.distribute.get_replica_context().replica_id_in_sync_group
        tokens = tf.reshape(tokens, [strategy.num_replicas_in_sync, -1, 3])[own]
        with tf.GradientTape() as tape:
            loss = optimizer.scale_loss(tf.reduce_sum(bag(tokens) * bag.lookup(tokens[:, 0])))
        optimizer.apply(tape.gradient(loss, bag.weights), bag.weights)

    run = tf.function(lambda tokens: strategy.run(step, (tokens,)))
    for tokens in np.random.default_rng(0).integers(0, 20, (3, 4, 3)):
        run(tokens)
    return bag.get_weights()[0]


def lazy_and_plain_steps(strategy):
    lazy = sparse_steps(strategy, tps.optimizers.LazyAdam, weight_decay=0.5, loss_scale_factor=4.0)
    return [lazy, sparse_steps(strategy, keras.optimizers.SGD)]


def lazy_fit(strategy):
    with strategy.scope():
        bag = tps.layers.EmbeddingBag(30, 2, weights=np.linspace(-1, 1, 60).reshape(30, 2))
        model = keras.Sequential([keras.Input((3,), dtype="int32"), bag])
        model.compile(tps.optimizers.LazyAdam(0.1), "mse", jit_compile=False)
    tokens = np.random.default_rng(0).integers(0, 30, (12, 3))
    return fit(model, tf.data.Dataset.from_tensor_slices((tokens, np.ones((12, 2)))).batch(4))


def main(mode, path):
    if mode == "mirrored":
        [cpu] = tf.config.list_physical_devices("CPU")
        two = [tf.config.LogicalDeviceConfiguration()] * 2
        tf.config.set_logical_device_configuration(cpu, two)
        strategy = tf.distribute.MirroredStrategy(["CPU:0", "CPU:1"])
    else:
        strategy = tf.distribute.MultiWorkerMirroredStrategy()

    def model(front=()):
        with strategy.scope():
            return build_model(front)

    stacked = stacked_packs(strategy)
    shared_out = strategy.experimental_distribute_dataset(stacked)
    recipes = {
        "stacked_loop": lambda: own_loop(strategy, model((None,)), shared_out),
        "function_loop": lambda: own_loop(strategy, model(), pack_for_each_replica(strategy)),
    }
    if mode == "mirrored":  # on several workers, Keras 3's fit fails for stock layers too
        recipes["stacked_fit"] = lambda: fit(model((None,)), stacked)
        recipes["function_fit"] = lambda: fit(model(), pack_for_each_replica(strategy, 64))
    results = {"replicas": strategy.num_replicas_in_sync, "steps": lazy_and_plain_steps(strategy)}
    if mode == "mirrored":
        results["lazy_fit"] = lazy_fit(strategy)
    for name, train in recipes.items():
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            results[name] = train()
        results[f"{name}_warned"] = any("middle of groups" in str(each.message) for each in caught)
    np.savez(path, **results)


if __name__ == "__main__":
    main(*sys.argv[1:])
