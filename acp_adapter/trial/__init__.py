"""Measures models on a project's own history: each must redo recent commits, so that their tests pass."""
