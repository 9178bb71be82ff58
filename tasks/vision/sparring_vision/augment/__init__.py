"""Augmentation of whole batches on their device, each image with its own draw."""
