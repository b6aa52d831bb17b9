"""What the guard decides, as pure functions of objects, the ledger and the time."""
