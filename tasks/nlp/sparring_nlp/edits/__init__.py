"""Real text: the edits that an attacker can type, the attacks that choose among them, and training against them."""
