"""Gates, approvals, budgets and routing."""
