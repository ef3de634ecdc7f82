"""Values as they were sent to values of the declared type, each judged on its own."""
