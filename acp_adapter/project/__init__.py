"""Instructions, skills and profiles, read safely from a repository or the home."""
