"""Records what each turn changes in the workspace, shows it, and takes it back."""
