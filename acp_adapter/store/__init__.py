"""The SQLite database: sessions, their logs and spending, and the record of attempts."""
