"""One call of a layer, with the Keras masks that come in and go out."""

import math
from typing import Any

import tensorflow as tf

from tf_partial_sum._internals import keras_mask
from tf_partial_sum._operands.call import Call, read_call
from tf_partial_sum._operands.grouping import Grouping
from tf_partial_sum._operands.inputs import as_mask
from tf_partial_sum._operands.missing import DEFAULTS, Missing
from tf_partial_sum._operands.plan import empties_for
from tf_partial_sum._operands.reductions import REDUCTIONS, names_of
from tf_partial_sum._routes import dispatch
from tf_partial_sum._routes.choice import route
from tf_partial_sum._routes.coverage import covered
from tf_partial_sum._routes.stretch import stretch_call
from tf_partial_sum.layers._arguments import hidden_entries
from tf_partial_sum.layers._cut_batches import guard_packed
from tf_partial_sum.layers._like import both, count_rows, mask_up_to


class LayerCall:
    """`x` and `grouping` are flat for a ragged input. `grouping.mask` joins all the masks."""

    def __init__(
        self,
        x: Any,
        grouping: Grouping,
        mask: Any,
        carried: Any,
        weights: Any = None,
        gather: Any = None,
        axis: int | None = None,
        like: Any = None,
        may_be_cut: bool = True,
    ) -> None:
        """`carried` is the Keras mask of `x`. Keras may have passed the input's as `mask` too."""
        of_table, carried = (None, carried) if gather is None else (carried, keras_mask(gather))
        mask = None if mask is carried or mask is of_table else mask
        call = read_call(x, grouping, mask, weights, gather, axis)
        if call.geometry is None:
            raise ValueError("a layer needs to know the ranks of its input and its grouping")
        self._call = call._replace(hidden=call.hidden or hidden_entries.get())
        self.x, self._nesting = call.x, call.nesting
        self.grouping = stretch_call(call._replace(weights=None, logits=None)).grouping
        data, self.batch_rank, self.axis = call.geometry
        self.feature_rank = len(data) - self.axis - 1
        self._carried, self._outer_mask, self._mask_of_like = carried, None, None
        self._has_own_mask = self._masks_rows = mask is not None or of_table is not None
        if self._nesting is not None:
            carried = self._nesting.flat("the Keras mask", carried)
        if carried is not None:
            self._join(as_mask(carried)[0])
        if of_table is not None:
            self._join_table(as_mask(of_table)[0])
        if like is not None:
            self._take_groups_of(like)
        if may_be_cut and grouping.index is not None and self.axis == 0:
            guard_packed(grouping.index)

    def _take_groups_of(self, like: Any) -> None:
        if self.grouping.kind != "ids":
            raise ValueError("like goes with ids only, as other groupings fix the number of groups")
        if self.grouping.num_groups is not None:
            raise ValueError("give like or num_groups, not both")
        self.grouping = self.grouping._replace(num_groups=count_rows("like", like, self.axis))
        self._mask_of_like = mask_up_to(like, self.axis + 1)

    def _shape(self) -> tf.Tensor:
        """The shape with one entry per row. LiteRT cannot convert a fill of an int64 shape."""
        rows = self.x if self.grouping.gather is None else self.grouping.gather
        return tf.shape(rows)[: self.axis + 1]

    def _join(self, carried: tf.Tensor) -> None:
        missing = self.axis + 1 - carried.shape.rank
        if missing < 0:
            raise ValueError(
                f"the input's Keras mask, of shape {carried.shape.as_list()}, has more than one "
                f"entry for each row along axis {self.axis}. Pool axis {carried.shape.rank - 1} "
                "first. A padded batch needs no lengths: its mask already says where it ends."
            )
        if missing:  # it masks whole sets of rows, such as the sentences of [batch, sentence, word]
            self._outer_mask = carried
            carried = tf.broadcast_to(carried[(..., *[tf.newaxis] * missing)], self._shape())
        self.restrict(carried, masks_rows=not missing)

    def _join_table(self, carried: tf.Tensor) -> None:
        if carried.shape.rank != 1:
            raise ValueError(
                f"gather picks rows along axis 0 of the input, but its Keras mask has shape "
                f"{carried.shape.as_list()}. Reshape a padded batch to [batch * rows, ...] first."
            )
        self.restrict(self.gathered(carried))

    def gathered(self, values: tf.Tensor) -> tf.Tensor:
        """From an entry for each row of `x` to one for each row that is pooled."""
        if self.grouping.gather is None:
            return values
        # A bad index reads a last row of ones, so that a mask leaves it for the pooling to report.
        ones = tf.ones([1, *values.shape[1:]], values.dtype)
        return tf.gather(tf.concat([values, ones], 0), self._places_in_table())

    def _places_in_table(self) -> tf.Tensor:
        """The gather, with the size of the table for an index outside it."""
        gather: tf.Tensor = self.grouping.gather
        size = tf.shape(self.x, gather.dtype)[0]
        return tf.where(gather < 0, size, tf.minimum(gather, size))

    def restrict(self, mask: tf.Tensor, masks_rows: bool = True) -> None:
        self._masks_rows |= masks_rows
        joined = mask if self.grouping.mask is None else self.grouping.mask & mask
        self.grouping = self.grouping._replace(mask=joined)

    def _unmasked(self) -> tf.Tensor:
        return tf.ones(self._shape(), tf.bool) if self.grouping.mask is None else self.grouping.mask

    def pooled_rows(self) -> tf.Tensor:
        """Marks the rows, after any gather, that are unmasked and in some group."""
        if self.grouping.index is None:
            return self._unmasked()
        index, shape = self.grouping.index, self._shape()
        inside = covered(self.grouping.kind, index, shape[-1], route().pool)
        between = [tf.newaxis] * (self.axis - self.batch_rank)
        return self._unmasked() & inside[(..., *between, slice(None))]

    def used(self) -> tf.Tensor:
        """Marks the rows of `x` that some group uses."""
        used = self.pooled_rows()
        if self.grouping.gather is None:
            return used
        places = tf.reshape(self._places_in_table(), [-1])
        by_place = Grouping("ids", places, count_rows("x", self.x, 0) + 1)
        return _any(tf.reshape(used, [-1]), by_place)[:-1]

    def has_rows(self) -> tf.Tensor:
        """Marks the groups that have unmasked rows."""
        return _any(self._unmasked(), self.grouping, self.axis)

    def flat_groups(self, name: str, per_group: Any) -> Any:
        return per_group if self._nesting is None else self._nesting.flat_groups(name, per_group)

    def per_group(self, flat: tf.Tensor) -> Any:
        return flat if self._nesting is None else self._nesting.per_group(flat)

    def _over(self, x: tf.Tensor, gather: Any, **operands: Any) -> Call:
        """The same groups over other flat data."""
        grouping = _for_table(self.grouping, x)
        call = read_call(
            x, grouping, grouping.mask, gather=gather, axis=self.axis, warns=False, **operands
        )
        return call._replace(is_mask_sound=self._call.is_mask_sound)

    def dot(self, queries: tf.Tensor, keys: tf.Tensor) -> tf.Tensor:
        """`keys` have the rows of `x`. They, the queries and the result are flat."""
        return dispatch.dot(self._over(keys, self.grouping.gather, queries=queries))

    def attend(self, values: tf.Tensor, logits: tf.Tensor) -> tf.Tensor:
        """`values` are `x` in another shape. They, the logits and the result are flat."""
        call = self._over(values, self.grouping.gather, weights=logits)
        return dispatch.pool(call._replace(hidden=self._call.hidden), ("attention",), (None,))[0]

    def softmax_of(self, logits: tf.Tensor) -> Any:
        """Takes flat logits, one set for each row that is pooled."""
        return dispatch.softmax(self._over(logits, None)._replace(nesting=self._nesting))

    def keep_gradient_sparse(self) -> None:
        self._call = self._call._replace(has_sparse_gradient=True)

    def pool(self, reduce: Any, empty: Any, missing: Missing = DEFAULTS) -> list[Any]:
        names = names_of(reduce)
        # An infinite default is 0 here, so that padding stays finite.
        empties = tuple(
            0 if own is None and math.isinf(REDUCTIONS[name].empty) else own
            for name, own in zip(names, empties_for(reduce, empty, self.x.dtype), strict=True)
        )
        call = self._call._replace(x=self.x, grouping=_for_table(self.grouping, self.x))
        return dispatch.pool(call, names, empties, missing=missing)

    def softmax(self) -> Any:
        return dispatch.softmax(self._call._replace(grouping=self.grouping))

    def mask_of_rows(self) -> Any:
        """The Keras mask of an output that has the rows of the input."""
        is_joined = self._has_own_mask and self._nesting is None
        return self.grouping.mask if is_joined else self._carried

    def output_mask(self, mask_empty: bool = True) -> tf.Tensor | None:
        """Marks the groups that have rows, unless each group is an example of its own."""
        if self._nesting is not None:
            return None
        group_axis = self.axis - (self.grouping.index is None)
        is_padded = self.batch_rank or (self._masks_rows and group_axis > 0)
        own = self.has_rows() if mask_empty and is_padded else self._outer_mask
        return both(own, self._mask_of_like)


def _for_table(grouping: Grouping, x: Any) -> Grouping:
    """Only a variable's optimizer can use a sparse gradient. A graph makes any other dense."""
    return grouping._replace(dense_table=tf.is_symbolic_tensor(x) and x.op.type != "ReadVariableOp")


def _sum(x: tf.Tensor, grouping: Grouping, axis: int | None = None) -> tf.Tensor:
    return dispatch.pool(read_call(x, grouping, axis=axis, warns=False), ("sum",), (None,))[0]


def _any(marks: tf.Tensor, grouping: Grouping, axis: int | None = None) -> tf.Tensor:
    """A sum of floats needs no sorted ids, and so takes a third of the time of "any"."""
    return _sum(tf.cast(marks, tf.float32), grouping, axis) > 0
