"""Everything that is done with git."""
