"""Search-space files: their schema, their variants and the identity of a trial."""
