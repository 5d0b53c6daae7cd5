"""The `train` stage: the one training loop, its batches, and its ranks."""
