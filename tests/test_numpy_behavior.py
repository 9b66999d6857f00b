import subprocess
import sys
from pathlib import Path


def test_results_are_the_same_after_each_numpy_behavior():
    program = Path(__file__).with_name("numpy_behavior.py")
    run = subprocess.run([sys.executable, program], capture_output=True, text=True)
    assert run.stdout.split() == ["legacy", "all", "safe"], run.stderr
