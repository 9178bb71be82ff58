"""What Sparring keeps on disk: whole files, tensors, run folders, and what it may replace."""
