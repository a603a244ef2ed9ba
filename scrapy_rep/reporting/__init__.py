"""What the user is told: stats, log lines and the audit trail."""
