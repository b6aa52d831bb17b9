"""Pure reduction of raw series: rates, duplicates, owners, kills and Profiles."""
