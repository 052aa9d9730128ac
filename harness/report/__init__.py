"""What people read: repros, draft issues, the console and the reports of a run."""
