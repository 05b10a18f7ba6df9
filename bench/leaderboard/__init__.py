"""From run folders to tables and verdicts."""
