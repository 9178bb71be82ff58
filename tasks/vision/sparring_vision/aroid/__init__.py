"""AROID (Li, Qiu and Spratling): a network learns, during training, how each image should be augmented."""
