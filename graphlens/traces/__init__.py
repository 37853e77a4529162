"""What is known of each trace and call site, as plain data, and the report file."""
