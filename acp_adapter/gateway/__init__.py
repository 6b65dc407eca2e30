"""Sees one model call through: its wait for the limiter and the budget, its retries and its fail-overs."""
