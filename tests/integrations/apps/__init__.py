import os
from pathlib import Path

TESTS = Path(__file__).parents[2]
# For a server of these applications. It must import the same idemtoken as the tests do.
PYTHONPATH = os.pathsep.join(filter(None, [f"{TESTS}/integrations", str(TESTS), os.environ.get("PYTHONPATH")]))
