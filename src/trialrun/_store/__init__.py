"""Run folders, event logs, records, the index and queries. `docs/format.md` has the format."""
