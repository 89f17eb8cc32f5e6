"""The home folder: keys, whole writes, leases and pruning."""
