"""What the tests of `confidence_band` share."""

from functools import partial

import tubelib as tl

build_classical_band = partial(tl.confidence_band, errors="iid")
