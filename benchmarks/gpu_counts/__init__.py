"""Count what fits ask of an emulated H100: launches, waits, bytes, atomics and bank conflicts. Never times.

A booster's counts are for one round, from the difference between a longer and a shorter fit, so binning and set-up
cancel. A forest's are for a whole fit of one tree on ready bins, as further trees would share its launches.

Warp bytes: for each warp instruction that loads, stores or atomically changes global memory, the distinct bytes
that its lanes name. Memsets and copies to and from the host do not count. Sector bytes round each instruction up to
32-byte sectors and assume no cache.

The minimum: a bin for each feature, a 4-byte gradient pair and a 4-byte index for each histogrammed row, which is
a row of the root or of the smaller of two siblings; and for each row of a split node, one partition pass that reads
a bin and an index and writes the index. The cases have few rows for each bin, so flushes and scans weigh far more
than in a fit of 10M rows.
"""
