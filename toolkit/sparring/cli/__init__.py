"""The `sparring` command. Flags are parsed before torch is imported, so help and typing mistakes answer at once."""
