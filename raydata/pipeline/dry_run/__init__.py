"""A dry run says what a build would do and cost, and writes nothing at its output."""
