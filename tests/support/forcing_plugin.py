"""As a server's `--plugin`, this forces Winograd's convolution wherever it can be used."""

import sys
from pathlib import Path

sys.path.append(str(Path(__file__).parents[2]))

from tests.support.rewrites import force_winograd

force_winograd().start()
