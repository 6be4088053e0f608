"""Sources list inputs as Arrow tables of references. They never read a file's pixels."""
