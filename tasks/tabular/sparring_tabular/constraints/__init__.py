"""A threat model's rules over concrete rows."""
