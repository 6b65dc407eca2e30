"""What was spent, the budgets that cap it, and the reports that show it."""
