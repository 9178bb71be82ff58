"""Self-contained HTML pages about one run or several, made from their folders alone."""
