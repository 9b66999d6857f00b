"""The rows and groups of one call of a layer, with the Keras masks that come in and go out."""

from typing import Any

import tensorflow as tf

from tf_partial_sum._groups import Groups, read_groups
from tf_partial_sum._operands import as_mask
from tf_partial_sum._plan import checked
from tf_partial_sum._pool import pool_groups, pool_ragged
from tf_partial_sum._ragged import RaggedRows


def keras_mask(tensor: Any) -> Any:
    # Keras hands `call` this mask only for some mixes of tensor and other arguments.
    return getattr(tensor, "_keras_mask", None)


def with_keras_mask(tensor: Any, mask: Any) -> Any:
    if mask is not None:
        tensor._keras_mask = mask
    return tensor


class Rows:
    """`x` and `groups` are flat for a ragged input. `groups.mask` joins both masks."""

    def __init__(
        self,
        x: Any,
        groupings: dict[str, Any],
        num_groups: Any,
        mask: Any,
        carried: Any,
        axis: int | None = None,
        gather: Any = None,
    ) -> None:
        """`carried` is the input's Keras mask, which Keras may have passed as `mask` too."""
        mask = None if mask is carried else mask
        self.ragged, self._outer_mask, self._is_masked = None, None, mask is not None
        if isinstance(x, tf.RaggedTensor) or isinstance(gather, tf.RaggedTensor):
            given = read_groups(groupings, num_groups, None, None, axis)
            self.ragged = RaggedRows(x, gather, given, mask)
            self.x, self.groups = self.ragged.x, self.ragged.groups
            carried = self.ragged.flat("the Keras mask", carried)
        else:
            self.x = x
            self.groups = checked(read_groups(groupings, num_groups, mask, gather, axis), x)
        if carried is not None:
            self._join(as_mask(carried))

    @property
    def axis(self) -> int:
        """Counted from the front of the flat data."""
        if self.groups.axis is None or self.x.shape.rank is None:
            raise ValueError("a layer needs to know the ranks of its input and its grouping")
        return self.groups.axis

    @property
    def batch_rank(self) -> int:
        index = self.groups.index
        return 0 if index is None else index.shape.rank - 1 - (self.groups.grouping == "ranges")

    def _shape(self) -> tf.Tensor:
        """The shape with one entry per row."""
        rows = self.x if self.groups.gather is None else self.groups.gather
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
        self._is_masked |= not missing
        mask = self.groups.mask
        self.groups = self.groups._replace(mask=carried if mask is None else mask & carried)

    def pool(self, names: tuple[str, ...], empty: Any, weights: Any) -> list[Any]:
        # An empty logsumexp is 0 here, so that padding stays finite.
        empties = tuple(0 if empty is None and name == "logsumexp" else empty for name in names)
        if self.ragged is None:
            return pool_groups(self.x, self.groups, weights, names, empties, None)
        self.ragged.groups = self.groups
        return pool_ragged(self.ragged, weights, names, empties, None)

    def output_mask(self) -> tf.Tensor | None:
        """Marks the groups that have rows, unless each group is an example of its own."""
        if self.ragged is not None:
            return None
        group_axis = self.axis - (self.groups.index is None)
        if not self.batch_rank and not (self._is_masked and group_axis > 0):
            return self._outer_mask
        present = tf.ones(self._shape(), tf.bool) if self.groups.mask is None else self.groups.mask
        grouping, index, num_groups, *_ = self.groups
        groups = Groups(grouping, index, num_groups, axis=self.axis)
        return pool_groups(present, groups, None, ("any",), (None,), None)[0]
