"""The only code that writes to a cluster. All of it goes through `guard.Guard`."""
