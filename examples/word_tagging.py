"""Tags Cantonese words with parts of speech, by pooling each word's characters.

The data is the Hong Kong Cantonese Corpus (K. K. Luke and M. L. Y. Wong, 2015; CC BY 4.0), which
pycantonese ships.
"""

import argparse
from collections import Counter, defaultdict
from typing import Any

import keras
import numpy as np
import pycantonese
import tensorflow as tf

import tf_partial_sum as tps

Utterance = list[tuple[str, str]]  # words and their tags
PUNCTUATION = ""  # its tag


def load() -> tuple[list[Utterance], list[Utterance]]:
    """Every fifth conversation is held out."""
    train: list[Utterance] = []
    test: list[Utterance] = []
    for at, talk in enumerate(pycantonese.hkcancor().tokens(by_utterance=True, by_file=True)):
        utterances = [[(token.word, token.pos or PUNCTUATION) for token in each] for each in talk]
        (train if at % 5 else test).extend(filter(None, utterances))
    return train, test


def batches(
    utterances: list[Utterance], codes: dict[str, int], tags: list[str], shuffle: bool = False
) -> tf.data.Dataset:
    """Padded batches. Character 0 pads, character 1 is unknown, and the span (0, 0) is no word."""
    characters = [[codes.get(c, 1) for word, _ in each for c in word] for each in utterances]
    lengths = tf.ragged.constant([[len(word) for word, _ in each] for each in utterances])
    numbers = {tag: number for number, tag in enumerate(tags)}
    targets = [[numbers.get(tag, 0) for _, tag in each] for each in utterances]

    def pad(*ragged: tf.RaggedTensor) -> tuple[dict[str, tf.Tensor], tf.Tensor]:
        # Widths that are multiples of 32 keep XLA's shapes few on a GPU.
        dense = (rows.to_tensor() for rows in ragged)
        characters, lengths, targets = (
            tf.pad(rows, [[0, 0], [0, -tf.shape(rows)[1] % 32]]) for rows in dense
        )
        ends = tf.where(lengths > 0, tf.cumsum(lengths, 1), 0)
        return {"characters": characters, "spans": tf.stack([ends - lengths, ends], -1)}, targets

    parts = tf.ragged.constant(characters), lengths, tf.ragged.constant(targets)
    dataset = tf.data.Dataset.from_tensor_slices(parts)
    return dataset.shuffle(len(utterances) if shuffle else 1).ragged_batch(64).map(pad)


def build_model(alphabet: int, tags: int) -> keras.Model:
    characters = keras.Input((None,), dtype="int32", name="characters")
    spans = keras.Input((None, 2), dtype="int32", name="spans")
    alone = keras.layers.Dropout(0.2)(keras.layers.Embedding(alphabet, 48)(characters))
    in_context = keras.layers.Conv1D(64, 3, padding="same", activation="relu")(alone)
    # Empty spans get a Keras mask here, which keeps them out of the loss and the accuracy.
    words = tps.layers.GroupPooling(["first", "last", "max"])(in_context, ranges=spans)
    logits = keras.layers.Dense(tags)(keras.layers.Dropout(0.2)(words))
    return keras.Model({"characters": characters, "spans": spans}, logits)


def most_frequent_tags(train: list[Utterance]) -> tuple[dict[str, str], str]:
    """That of each word, and for an unseen word that of the words seen only once."""
    counts: dict[str, Counter[str]] = defaultdict(Counter)
    for word, tag in (pair for each in train for pair in each):
        counts[word][tag] += 1
    best = {word: own.most_common(1)[0][0] for word, own in counts.items()}
    rare = Counter(best[word] for word, own in counts.items() if own.total() == 1)
    return best, rare.most_common(1)[0][0]


def predict(model: keras.Model, dataset: Any) -> np.ndarray:
    """The number of a tag for each word, without the padding."""
    return np.concatenate(
        [model.predict_on_batch(x).argmax(-1)[x["spans"][..., 1] > 0] for x, _ in dataset]
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="train for 2 epochs, not 6")
    epochs = 2 if parser.parse_args().quick else 6
    keras.utils.set_random_seed(0)
    train, test = load()
    # Characters seen once stay unknown, so that the model learns what to do with unknown ones.
    seen = Counter(c for each in train for word, _ in each for c in word)
    codes = {c: code for code, c in enumerate([c for c in seen if seen[c] > 1], 2)}
    tags = sorted({tag for each in train for _, tag in each})

    model = build_model(len(codes) + 2, len(tags))
    loss = keras.losses.SparseCategoricalCrossentropy(from_logits=True)
    model.compile(keras.optimizers.Adam(0.01), loss, metrics=["sparse_categorical_accuracy"])
    model.fit(batches(train, codes, tags, shuffle=True), epochs=epochs, shuffle=False, verbose=2)

    words, truth = np.array([pair for each in test for pair in each]).T
    best, fallback = most_frequent_tags(train)
    is_word, is_unseen = truth != PUNCTUATION, np.array([word not in best for word in words])
    for name, predicted in {
        "most frequent tag": np.array([best.get(word, fallback) for word in words]),
        "pooled characters": np.array(tags)[predict(model, batches(test, codes, tags))],
    }.items():
        is_right = predicted == truth
        print(f"{name}, accuracy on all words: {is_right[is_word].mean():.3f}")
        print(f"{name}, accuracy on unseen words: {is_right[is_word & is_unseen].mean():.3f}")


if __name__ == "__main__":
    main()
