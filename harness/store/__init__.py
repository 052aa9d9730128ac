"""The files that users keep: findings, summaries and known findings."""
