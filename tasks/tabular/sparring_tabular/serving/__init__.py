"""What an exported folder runs. These modules are copied into it, so they import neither torch nor the rest."""
