"""Words in every script: where they begin and end, their alphabets, and lists of synonyms."""
