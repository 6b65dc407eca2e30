"""Files and commands behind two small interfaces, with git and the sandbox."""
