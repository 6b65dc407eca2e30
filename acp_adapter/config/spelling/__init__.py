"""The only code that knows other agents' spellings of the config, and the three ways to write a pool.

Sessions read the config through `normalise`, `commands` and `pool`. The settings page keeps the file's own spelling:
it edits a `view`, asks `places` where things are written, and has `edits` work out its larger changes.
"""
