"""What people see of a fit: findings in words, plots, tables and pages."""
