"""The vocabulary, as plain data: definitions, identities, scopes, selections and failures."""
