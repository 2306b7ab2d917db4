"""Settings, records, files and the cost model."""
