"""Optimizers whose step costs what the batch used, however large the table."""

import functools
from typing import Any

import keras
import tensorflow as tf

from tf_partial_sum._internals import OptimizerStages, slots_of, tracing_for_xla
from tf_partial_sum._routes import native
from tf_partial_sum._routes.choice import route
from tf_partial_sum._routes.distinct import add_up_repeats, take
from tf_partial_sum._routes.native import updates
from tf_partial_sum._routes.native.updates import Settings

__all__ = ["LazyAdagrad", "LazyAdam"]

_register = keras.saving.register_keras_serializable("tf_partial_sum")


def _with_values(slices: tf.IndexedSlices, values: tf.Tensor) -> tf.IndexedSlices:
    return tf.IndexedSlices(values, slices.indices, slices.dense_shape)


class _DivisibleSlices(tf.IndexedSlices):
    """Keras applies `loss_scale_factor` with `/`, which `tf.IndexedSlices` lacks."""

    def __truediv__(self, scale: Any) -> tf.IndexedSlices:
        return _with_values(self, self.values / scale)


def _rows_that_are_not_zero(gradient: tf.Tensor) -> tf.IndexedSlices:
    is_used = tf.reduce_any(tf.not_equal(gradient, 0), list(range(1, gradient.shape.rank)))
    if tracing_for_xla():
        return tf.IndexedSlices(gradient, tf.where(is_used, tf.range(tf.size(is_used)), -1))
    rows = tf.where(is_used)[:, 0]
    return tf.IndexedSlices(tf.gather(gradient, rows), rows)


class _Lazy(OptimizerStages):
    """Goes before a Keras optimizer, which keeps the variables and takes the dense gradients."""

    # The numbers of the variables whose gradient was sparse before Keras accumulated it.
    _accumulates_rows: frozenset[int] = frozenset()

    def apply(self, grads: Any, trainable_variables: Any = None) -> None:
        grads = [
            _DivisibleSlices(each.values, each.indices, each.dense_shape)
            if isinstance(each, tf.IndexedSlices) and self.loss_scale_factor is not None
            else each
            for each in grads
        ]
        super().apply(grads, trainable_variables)

    def before_accumulating(self, gradients: list[Any], numbers: list[int]) -> None:
        pairs = zip(gradients, numbers, strict=True)
        self._accumulates_rows = frozenset(
            number for gradient, number in pairs if isinstance(gradient, tf.IndexedSlices)
        )

    def clip(self, gradients: list[Any]) -> list[Any]:
        """Once repeats are added up, the values have the norm and the entries of the whole."""
        if not (self.clipnorm or self.global_clipnorm or self.clipvalue):
            return gradients
        sparse = {
            at: add_up_repeats(each)
            for at, each in enumerate(gradients)
            if isinstance(each, tf.IndexedSlices)
        }
        clipped = super().clip(
            [sparse[at].values if at in sparse else each for at, each in enumerate(gradients)]
        )
        return [
            _with_values(sparse[at], each) if at in sparse else each
            for at, each in enumerate(clipped)
        ]

    def update_step(self, gradient: Any, variable: tf.Variable, learning_rate: Any) -> None:
        rate = keras.ops.cast(learning_rate, variable.dtype)
        if isinstance(gradient, tf.IndexedSlices):
            self._update_rows(gradient, variable, rate, may_repeat=True)
        elif self.number_of(variable) in self._accumulates_rows:
            self._update_rows(_rows_that_are_not_zero(gradient), variable, rate, may_repeat=False)
        else:
            if self.decays(variable):
                variable.assign_sub(self._decay(variable, rate))
            super().update_step(gradient, variable, learning_rate)

    def _decay(self, values: Any, rate: tf.Tensor) -> tf.Tensor:
        return values * keras.ops.cast(self.weight_decay, rate.dtype) * rate

    def _update_rows(
        self, slices: tf.IndexedSlices, variable: tf.Variable, rate: tf.Tensor, may_repeat: bool
    ) -> None:
        if route() is native and updates.can_take(variable):
            decay = self._decay(1, rate) if self.decays(variable) else 0.0
            settings = self._settings(rate)._replace(decay=decay)
            updates.update_rows(slices, [variable, *slots_of(self, variable)], settings)
        else:
            self._scatter_rows(add_up_repeats(slices) if may_repeat else slices, variable, rate)

    def _scatter_rows(
        self, slices: tf.IndexedSlices, variable: tf.Variable, rate: tf.Tensor
    ) -> None:
        """XLA's scatters skip the padding."""
        # They have this extra axis anyway. With it, the new slots can overwrite the ones just read.
        slices = tf.IndexedSlices(*(tf.expand_dims(x, 1) for x in (slices.values, slices.indices)))
        rows, slots = slices.indices, slots_of(self, variable)
        mask = tf.not_equal(rows, -1) if tracing_for_xla() else None
        step, states = self._step(
            tf.cast(slices.values, rate.dtype),
            self._settings(rate),
            *(take(slot, rows, mask) for slot in slots),
        )
        values = functools.cache(lambda: take(variable, rows, mask))
        if self.decays(variable):
            step += self._decay(values(), rate)
        for slot, state in zip(slots, states, strict=True):
            self.assign(slot, _with_values(slices, state))
        if tracing_for_xla():
            self.assign_sub(variable, _with_values(slices, step))
        else:  # TensorFlow's own `scatter_sub` is slower than a read and a write
            self.assign(variable, _with_values(slices, values() - step))

    def _settings(self, rate: tf.Tensor) -> Settings:
        return Settings(rate, self.epsilon)

    def _step(self, gradient: tf.Tensor, by: Settings, *states: Any) -> tuple[Any, list[Any]]:
        """What to subtract from some rows, and the new values of their slots."""
        raise NotImplementedError


@_register
class LazyAdam(_Lazy, keras.optimizers.Adam):
    """Keras's `Adam`, with its arguments, except that a sparse gradient moves only its own rows.

    Of a `tf.IndexedSlices` it adds up repeated rows. The other rows of the variable and of its
    moments stay as they are, with no momentum and no weight decay. The bias correction counts all
    steps.

    >>> table, optimizer = keras.Variable(np.zeros((3, 1), "f")), tps.optimizers.LazyAdam(0.5)
    >>> gradient = tf.IndexedSlices(tf.constant([[1.0], [3.0]]), tf.constant([2, 2]))
    >>> optimizer.apply([gradient], [table])
    >>> table.numpy().round(3).tolist()
    [[0.0], [0.0], [-0.5]]
    """

    def _settings(self, rate: tf.Tensor) -> Settings:
        steps = keras.ops.cast(self.iterations + 1, rate.dtype)
        first, second = (
            1 - keras.ops.cast(beta, rate.dtype) ** steps for beta in (self.beta_1, self.beta_2)
        )
        rate *= tf.sqrt(second) / first
        return Settings(
            rate, self.epsilon, first_share=1 - self.beta_1, second_share=1 - self.beta_2
        )

    def _step(self, gradient: tf.Tensor, by: Settings, *states: Any) -> tuple[Any, list[Any]]:
        momentum, velocity, *peak = states
        momentum += (gradient - momentum) * by.first_share
        velocity += (tf.square(gradient) - velocity) * by.second_share
        states = momentum, velocity, *(tf.maximum(each, velocity) for each in peak)
        return momentum * by.rate / (tf.sqrt(states[-1]) + by.epsilon), list(states)


@_register
class LazyAdagrad(_Lazy, keras.optimizers.Adagrad):
    """Keras's `Adagrad`, with its arguments, except that a sparse gradient costs only its own rows.

    Of a `tf.IndexedSlices` it adds up repeated rows, and so gives what `Adagrad` gives on the dense
    gradient. Weight decay alone differs, as it leaves the other rows out.
    """

    def _step(self, gradient: tf.Tensor, by: Settings, *states: Any) -> tuple[Any, list[Any]]:
        total = states[0] + tf.square(gradient)
        return by.rate * gradient / tf.sqrt(total + by.epsilon), [total]
