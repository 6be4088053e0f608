"""Runs at the start of each Python process of the tests, most of whose time is importing.

With the defaults, a fifth of that goes to the garbage collector, which walks torch's modules again
and again, and once more at exit.
"""

import atexit
import gc

gc.set_threshold(1_000_000)
atexit.register(gc.freeze)
