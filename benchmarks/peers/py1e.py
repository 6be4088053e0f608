"""Save MosaicML's order for each machine: `py1e.py OUT SHARDS ROWS MACHINES BATCH BLOCK`."""

import sys

import numpy as np
from streaming.base.partition import get_partitions
from streaming.base.shuffle import get_shuffle

shards, rows, machines, batch, block = map(int, sys.argv[2:])
places = get_partitions("relaxed", shards * rows, machines, machines, 1, 1, batch)
shuffle = get_shuffle("py1e", np.full(shards, rows), machines, 0, 0, block)
np.save(sys.argv[1], shuffle[places.reshape(machines, -1)])
