"""What the runner keeps on disk: journals, records, evidence and claims on shared things."""
