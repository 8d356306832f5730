"""Batches that are planned over a pool of samples: `ByLength` and `Pack`."""
