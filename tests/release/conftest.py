import sys
from pathlib import Path

# For the helpers beside the tests, and the generators of the references.
sys.path += [str(Path(__file__).parent), str(Path(__file__).parents[2] / "scripts")]
