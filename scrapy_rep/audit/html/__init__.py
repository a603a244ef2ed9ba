"""The report: one HTML file that tells a layperson what an audit trail shows."""
