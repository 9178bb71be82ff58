"""What everything else builds on: errors, the console, settings, and batches of examples."""
