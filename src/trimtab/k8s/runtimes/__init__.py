"""This package recognises JVM, Go and Node.js containers, and reads their heap settings."""
