"""The attack on word embeddings."""
