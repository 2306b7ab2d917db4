"""Settings, records and the file formats."""
