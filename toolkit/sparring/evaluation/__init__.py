"""How robust a model is: attacks on true labels in fp32, each example's worst case, and reasons for doubt."""
