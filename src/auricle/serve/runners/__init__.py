"""One thread for each source, which detects its events and retries it after any failure."""
