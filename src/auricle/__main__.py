"""`python -m auricle`, which is also how torchrun starts training."""

import sys

from auricle.cli import main

sys.exit(main())
