"""Tree ensembles: reading them from their libraries, exact answers about them, and hardening them."""
