"""What a modality supplies to runs and audits: its splits, its model, its threat and its trainer."""
