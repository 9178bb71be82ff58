"""From a method to trained weights: the objective, the one loop that every task uses, and what they need."""
