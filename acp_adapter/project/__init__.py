"""Instructions, skills, commands and profiles, read safely from a repository and from the user's own folders."""
