"""`trimtab gate`: samples while something else runs, then judges what was used."""
