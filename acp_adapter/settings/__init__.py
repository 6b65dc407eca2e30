"""The config once it is validated, kept up to date as the file changes."""
