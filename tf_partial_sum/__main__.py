"""`python -m tf_partial_sum` tells what is installed."""

import tensorflow as tf

from tf_partial_sum import _library


def main() -> None:
    print(f"TensorFlow:  {tf.__version__}")
    print(f"library:     {_library.path}")
    print(f"CPU target:  {_library.cpu_target()}")


if __name__ == "__main__":
    main()
