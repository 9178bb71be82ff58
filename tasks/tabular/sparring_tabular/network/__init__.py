"""Rows as tensors, for training and proving the networks that Sparring fits."""
