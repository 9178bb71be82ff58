"""Users' files and public data sets: finding them, reading them as people really save them, and writing CSV."""
